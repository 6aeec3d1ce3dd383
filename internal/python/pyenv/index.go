package pyenv

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cellar/cellar/internal/disk/cachedir"
)

// Index is the package index that this host is configured with.
type Index struct {
	URLs         []string // the primary first; they may hold credentials
	CABundle     string   // a PEM file or a folder of them; "" is the system's
	TrustedHosts []string // HOST[:PORT] whose certificates are not checked
}

// Index returns the index that a build would use: pip's, except for what uv's
// own settings say when uv is on PATH. It starts pip, so call it once.
func (e *Env) Index(ctx context.Context) (Index, error) {
	root, err := cachedir.Path(buildsFolder)
	if err != nil {
		return Index{}, err
	}
	var found sources
	err = withStage(ctx, filepath.Join(root, "index"), e.python, io.Discard, func(s stage) (err error) {
		found, err = s.sources(ctx)
		return err
	})
	if err == nil && len(found.URLs) == 0 {
		err = errors.New("pip is set to use no package index; remove its no-index setting or PIP_NO_INDEX")
	}
	return found.Index, err
}

// sources is where packages come from.
type sources struct {
	Index
	FindLinks []string
	uv        uvSettings
}

func (s stage) sources(ctx context.Context) (sources, error) {
	var found sources
	var err error
	if s.uv != "" {
		if found.uv, err = readUVSettings(); err != nil {
			return found, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, fmt.Errorf("the installer did not tell its settings within %v", probeTimeout))
	defer cancel()
	if s.uv != "" && s.python.pipLocation() == "" {
		err = s.askUV(ctx, &found)
	} else {
		err = s.askPip(ctx, &found)
	}
	found.CABundle = cmp.Or(found.CABundle, os.Getenv("REQUESTS_CA_BUNDLE"), os.Getenv("CURL_CA_BUNDLE"), os.Getenv("SSL_CERT_FILE"))
	found.TrustedHosts = append(found.TrustedHosts, found.uv.insecureHosts...)
	return found, err
}

// askPip hands uv's indexes to pip as overrides, and so gets them back with their .netrc credentials.
func (s stage) askPip(ctx context.Context, found *sources) error {
	cmd, err := s.pip(ctx, "settings")
	if err != nil {
		return err
	}
	if found.uv.primary != "" {
		cmd.Env = append(cmd.Env, "PIP_INDEX_URL="+found.uv.primary, "PIP_NO_INDEX=0")
	}
	if len(found.uv.extra) > 0 {
		cmd.Env = append(cmd.Env, "PIP_EXTRA_INDEX_URL="+strings.Join(found.uv.extra, " "))
	}
	output, err := settingsFrom(ctx, "pip", cmd)
	if err != nil {
		return err
	}
	return json.Unmarshal(output.lastLine(), found)
}

// askUV serves an interpreter without pip. Locking no requirements makes uv print its default index.
func (s stage) askUV(ctx context.Context, found *sources) error {
	primary := cmp.Or(found.uv.primary, os.Getenv("PIP_INDEX_URL"))
	if primary == "" {
		output, err := settingsFrom(ctx, "uv", s.command(ctx, s.uv, "pip", "compile", "-", "--offline", "--no-header", "--emit-index-url", "--python", s.venvPython()))
		if err != nil {
			return err
		}
		words := strings.Fields(output.String())
		if option := slices.Index(words, "--index-url"); option >= 0 && option+1 < len(words) {
			primary = words[option+1]
		}
	}
	extra := found.uv.extra
	if len(extra) == 0 {
		extra = strings.Fields(os.Getenv("PIP_EXTRA_INDEX_URL"))
	}
	if primary != "" {
		found.URLs = append([]string{primary}, extra...)
	}
	return nil
}

func settingsFrom(ctx context.Context, tool string, cmd *exec.Cmd) (*tail, error) {
	var stdout, stderr tail
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := runChild(cmd)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		detail := stdout.String() + stderr.String()
		if strings.Contains(detail, "Traceback") {
			detail = string(stderr.lastLine())
		}
		return nil, fmt.Errorf("%s cannot read its settings (%s); correct its configuration file or variables", tool, oneLine(hideCredentials(detail)))
	}
	return &stdout, nil
}

// forUV passes on to uv, which reads none of pip's settings, those that it has no value for.
// They go in variables, as other users can read a command line.
func (found sources) forUV(cmd *exec.Cmd) {
	set := func(name, separator string, values ...string) {
		if value := strings.Join(values, separator); value != "" && os.Getenv(name) == "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	if len(found.URLs) == 0 {
		cmd.Args = append(cmd.Args, "--no-index")
	} else {
		if found.uv.primary == "" {
			set("UV_DEFAULT_INDEX", "", found.URLs[0])
		}
		if len(found.uv.extra) == 0 {
			set("UV_EXTRA_INDEX_URL", " ", found.URLs[1:]...)
		}
	}
	// pip passes over a folder that is missing; uv stops.
	set("UV_FIND_LINKS", ",", slices.DeleteFunc(found.FindLinks, func(place string) bool { return !strings.Contains(place, "://") && !exists(place) })...)
	set("UV_INSECURE_HOST", " ", found.TrustedHosts...)
	if isFile(found.CABundle) {
		cmd.Env = append(cmd.Env, "SSL_CERT_FILE="+found.CABundle)
	} else {
		set("SSL_CERT_DIR", "", found.CABundle)
	}
}
