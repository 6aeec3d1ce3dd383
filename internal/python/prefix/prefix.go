// Package prefix adds packages to an image, by running pip in a guest of that image. pip
// reaches the host's index through the guest, so no credential enters the guest or the image.
package prefix

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

// Path is where the packages go.
const Path = "/cellar-packages"

const askTimeout = 5 * time.Minute

//go:embed install.py
var installCode string

// Recipe is the cell that installs the requirements, and so names its outcome in a cache.
func Recipe(requirements []string) string {
	list, _ := json.Marshal(requirements) // they are ASCII, so this is Python too
	return fmt.Sprintf("%s\ninstall(%q, %s, %q)", installCode, Path, list, pyenv.IPython)
}

// Install runs pip in a guest that can write to [Path] and has the package index.
func Install(ctx context.Context, installer cellar.Instance, requirements []string, progress io.Writer) error {
	_, _ = fmt.Fprintln(progress, "Adding packages to the image")
	output, err := Run(ctx, installer, Recipe(requirements), progress)
	if err != nil {
		// What pip said while IPython was among the requirements is left out.
		lastAttempt := output[max(0, strings.LastIndex(output, "Trying again without IPython")):]
		return fmt.Errorf("cannot add packages to the image: %s", pyenv.Explain(lastAttempt+"\n"+err.Error(), "in the image"))
	}
	return nil
}

// Run runs a cell of our own, and returns the end of what it printed.
func Run(ctx context.Context, guest cellar.Instance, code string, progress io.Writer) (string, error) {
	var output string
	result, err := guest.Execute(ctx, cellar.Execution{Code: code, Kernel: "default", Output: func(piece cellar.Output) {
		_, _ = io.WriteString(progress, terminal.Escape(piece.Text))
		output, _ = clip.Middle(output+piece.Text, 32<<10)
	}})
	switch {
	case err != nil || result.Status == cellar.StatusOK:
		return output, err
	case result.Error != nil:
		return output, errors.New(wire.Printable(result.Error.Name + ": " + result.Error.Message))
	}
	return output, fmt.Errorf("it ended with status %s", result.Status)
}

// HostIndex finds the package index once.
type HostIndex struct {
	mu    sync.Mutex
	index *egress.Index
}

// Find returns the index of the host's pip. A host without one has PIP_INDEX_URL, or else the default of a guest from start.
func (h *HostIndex) Find(ctx context.Context, start func() (cellar.Instance, error)) (*egress.Index, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.index != nil {
		return h.index, nil
	}
	var index pyenv.Index
	python, err := pyenv.Resolve(ctx, pyenv.Request{})
	if err == nil && (python.Has("pip") || python.PipWheel != "") {
		index, err = python.Index(ctx)
	} else {
		url := os.Getenv("PIP_INDEX_URL")
		if err = nil; url == "" {
			url, err = DefaultIndex(ctx, start)
		}
		index = pyenv.Index{URLs: append([]string{url}, strings.Fields(os.Getenv("PIP_EXTRA_INDEX_URL"))...), CABundle: os.Getenv("PIP_CERT")}
	}
	if err = cmp.Or(ctx.Err(), err); err != nil { // or a cancelled call would be remembered as a host without pip
		return nil, err
	}
	h.index = (*egress.Index)(&index)
	return h.index, nil
}

// DefaultIndex asks the pip of a guest from start.
func DefaultIndex(ctx context.Context, start func() (cellar.Instance, error)) (string, error) {
	guest, err := start()
	if err != nil {
		return "", err
	}
	defer func() { _ = guest.Close(ctx) }()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	url, err := Run(ctx, guest, "from pip._internal.models.index import PyPI\nprint(PyPI.simple_url)", io.Discard)
	if err != nil {
		return "", cmp.Or(ctx.Err(), errors.New("neither this machine nor the image has a pip that names a package index: set PIP_INDEX_URL"))
	}
	return strings.TrimSpace(url), nil
}
