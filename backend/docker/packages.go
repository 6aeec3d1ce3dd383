package docker

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	guestclient "github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

// packagesPath is the prefix of the packages that are added to an image.
const packagesPath = "/cellar-packages"

//go:embed install.py
var installCode string

// withPackages returns an image that has the requirements on top of base. pip reaches
// the host's index through the guest, so no credential enters the container or the image.
func (b *backend) withPackages(ctx context.Context, base prepared, requirements []string) (prepared, error) {
	list, _ := json.Marshal(requirements) // they are ASCII, so this is Python too
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %s %s", base.Image, base.Python, list, installCode))
	tag := fmt.Sprintf("localhost/cellar-packages:%x", hash[:16])
	return b.ensure(ctx, base.Environment, tag, func() error {
		index, err := b.packageIndex(ctx, base)
		if err != nil {
			return err
		}
		installer, err := b.startInstaller(ctx, base, index)
		if err != nil {
			return err
		}
		defer func() { _ = installer.Close(ctx) }()
		_, _ = fmt.Fprintln(b.progress, "Adding packages to the image")
		output, err := installer.run(ctx, fmt.Sprintf("%s\ninstall(%q, %s, %q)", installCode, packagesPath, list, pyenv.IPython), b.progress)
		if err != nil {
			return fmt.Errorf("cannot add packages to the image: %s", pyenv.Explain(lastAttempt(output)+"\n"+err.Error(), "in the image"))
		}
		return b.commit(ctx, installer, tag)
	})
}

// lastAttempt leaves out what pip said while IPython was among the requirements.
func lastAttempt(output string) string {
	return output[max(0, strings.LastIndex(output, "Trying again without IPython")):]
}

func (b *backend) startInstaller(ctx context.Context, base prepared, index *egress.Index) (*sandbox, error) {
	installer, err := b.start(ctx, b.installerPlan(base))
	if err != nil {
		return nil, err
	}
	spec := cellar.Spec{Limits: cellar.DefaultLimits(), Network: cellar.Network{PackageIndex: index != nil}}
	if err := installer.Configure(ctx, spec, guestclient.Options{Isolated: true, Index: index}); err != nil {
		return nil, errors.Join(err, installer.Close(ctx))
	}
	return installer, nil
}

// commit stops the container first, since a rootless engine may be unable to pause it.
func (b *backend) commit(ctx context.Context, installer *sandbox, tag string) error {
	_, err := b.engine.ContainerStop(ctx, installer.name, client.ContainerStopOptions{Timeout: new(0)})
	if err == nil {
		unchanged := &container.Config{} // Podman refuses a request without one
		_, err = b.engine.ContainerCommit(ctx, installer.name, client.ContainerCommitOptions{Reference: tag, NoPause: true, Config: unchanged})
	}
	if err != nil {
		return b.engine.failed("save the image with its packages", err)
	}
	return nil
}

// run runs a cell of our own, and returns the end of what it printed.
func (s *sandbox) run(ctx context.Context, code string, progress io.Writer) (string, error) {
	var output string
	result, err := s.Execute(ctx, cellar.Execution{Code: code, Kernel: "default", Output: func(piece cellar.Output) {
		_, _ = io.WriteString(progress, terminal.Escape(piece.Text))
		output, _ = clip.Middle(output+piece.Text, 32<<10)
	}})
	switch {
	case err != nil || result.Status == cellar.StatusOK:
		return output, err
	case result.Error != nil:
		return output, errors.New(oneLine(result.Error.Name + ": " + result.Error.Message))
	}
	return output, fmt.Errorf("it ended with status %s", result.Status)
}

// packageIndex returns the index of the host's pip. A host without one has PIP_INDEX_URL, or else the image's default.
func (b *backend) packageIndex(ctx context.Context, environment prepared) (*egress.Index, error) {
	b.indexing.Lock()
	defer b.indexing.Unlock()
	if b.index != nil {
		return b.index, nil
	}
	var index pyenv.Index
	python, err := pyenv.Resolve(ctx, pyenv.Request{})
	if err == nil && (python.Has("pip") || python.PipWheel != "") {
		index, err = python.Index(ctx)
	} else {
		url := os.Getenv("PIP_INDEX_URL")
		if err = nil; url == "" {
			url, err = b.defaultIndex(ctx, environment)
		}
		index = pyenv.Index{URLs: append([]string{url}, strings.Fields(os.Getenv("PIP_EXTRA_INDEX_URL"))...), CABundle: os.Getenv("PIP_CERT")}
	}
	if err = cmp.Or(ctx.Err(), err); err != nil { // or a cancelled call would be remembered as a host without pip
		return nil, err
	}
	b.index = (*egress.Index)(&index)
	return b.index, nil
}

func (b *backend) defaultIndex(ctx context.Context, environment prepared) (string, error) {
	installer, err := b.startInstaller(ctx, environment, nil)
	if err != nil {
		return "", err
	}
	defer func() { _ = installer.Close(ctx) }()
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	url, err := installer.run(ctx, "from pip._internal.models.index import PyPI\nprint(PyPI.simple_url)", io.Discard)
	if err != nil {
		return "", cmp.Or(ctx.Err(), errors.New("neither this machine nor the image has a pip that names a package index: set PIP_INDEX_URL"))
	}
	return strings.TrimSpace(url), nil
}
