// Package auto picks a back end that works on this machine. The build tag slim
// leaves out the docker back end, and with it the SDK that it needs.
package auto

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/landlock"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/backend/native"
)

// Config describes the back end to make. The zero value runs the python3 on
// PATH or, where that cannot be isolated, the docker back end's default image.
type Config struct {
	// Backend is "native", "docker", "landlock" or "local". Empty or "auto" takes docker
	// if an image, a Dockerfile or a runtime is named, and otherwise the first of native,
	// docker and landlock that works here. It never takes "local".
	Backend string

	// These make up the default environment. See [cellar.Environment].
	Image      string
	Dockerfile string
	Python     string
	Packages   []string
	Preload    []string
	Env        map[string]string
	// Environments holds further ones, by name.
	Environments map[string]cellar.Environment

	// Runtime is the container runtime of the docker back end, such as runsc.
	Runtime string
	// Spares is how many sandboxes are kept ready: 2 by default, none if negative.
	Spares int
	// CachedImports is that of [native.Config]. Other back ends ignore it.
	CachedImports []string
	// Progress is told about slow steps, such as installing packages, and why
	// native was passed over. Without it, the warning about the local back end
	// goes to standard error.
	Progress io.Writer
}

// newNative is a variable so that tests can stand for other hosts.
var newNative = native.New

// New makes the back end, and fails if it does not work here. Its
// [cellar.Capabilities] name the one that was taken.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	if config.Runtime != "" && (config.Backend == "native" || config.Backend == "landlock" || config.Backend == "local") {
		return nil, fmt.Errorf("%w: the %s back end has no container runtime: use backend/docker", cellar.ErrUnsupported, config.Backend)
	}
	switch config.Backend {
	case "", "auto":
		return config.choose(ctx)
	case "native":
		return config.native(ctx)
	case "docker":
		return config.docker(ctx)
	case "landlock":
		return config.landlock(ctx)
	case "local":
		_, _ = fmt.Fprintln(cmp.Or[io.Writer](config.Progress, os.Stderr), "warning: the local back end has no isolation: code can do whatever this user can")
		return local.New(ctx, local.Config{Environment: config.standard(), Environments: config.Environments, Progress: config.Progress})
	}
	return nil, fmt.Errorf("%w: unknown back end %q: use auto, native, docker, landlock or local", cellar.ErrInvalid, config.Backend)
}

func (c Config) choose(ctx context.Context) (cellar.Backend, error) {
	if c.needsContainers() {
		return c.docker(ctx)
	}
	backend, nativeErr := c.native(ctx)
	// A misspelt package is no reason to pull an image.
	if nativeErr == nil || ctx.Err() != nil || c.works(ctx, Config.native) {
		return backend, nativeErr
	}
	progress := cmp.Or(c.Progress, io.Discard)
	backend, dockerErr := c.docker(ctx)
	if dockerErr == nil {
		_, _ = fmt.Fprintf(progress, "Using the docker back end, since native does not work here: %v\n", nativeErr)
		return backend, nil
	}
	backend, landlockErr := c.landlock(ctx)
	if landlockErr == nil {
		_, _ = fmt.Fprintf(progress, "Using the landlock back end, since neither native nor docker works here. Native: %v. Docker: %v\n", nativeErr, dockerErr)
		return backend, nil
	}
	if ctx.Err() == nil && c.works(ctx, Config.landlock) {
		return nil, landlockErr
	}
	return nil, cmp.Or(ctx.Err(), fmt.Errorf("no back end can isolate code here, so fix one of these. Native: %w. Docker: %w. Landlock: %w", nativeErr, dockerErr, landlockErr))
}

func (c Config) needsContainers() bool {
	needed := c.Image != "" || c.Dockerfile != "" || c.Runtime != ""
	for _, environment := range c.Environments {
		needed = needed || environment.Image != "" || environment.Dockerfile != ""
	}
	return needed
}

// works tries a back end with nothing that could be the caller's mistake.
func (c Config) works(ctx context.Context, open func(Config, context.Context) (cellar.Backend, error)) bool {
	for _, python := range slices.Compact([]string{"", c.Python}) {
		if backend, err := open(Config{Python: python, Preload: []string{}, Spares: -1}, ctx); err == nil {
			_ = backend.Close()
			return true
		}
	}
	return false
}

func (c Config) standard() cellar.Environment {
	return cellar.Environment{Image: c.Image, Dockerfile: c.Dockerfile, Python: c.Python, Packages: c.Packages, Preload: c.Preload, Env: c.Env}
}

func (c Config) native(ctx context.Context) (cellar.Backend, error) {
	return newNative(ctx, native.Config{Environment: c.standard(), Environments: c.Environments, Spares: c.Spares, CachedImports: c.CachedImports, Progress: c.Progress})
}

func (c Config) landlock(ctx context.Context) (cellar.Backend, error) {
	return landlock.New(ctx, landlock.Config{Environment: c.standard(), Environments: c.Environments, Spares: c.Spares, Progress: c.Progress})
}
