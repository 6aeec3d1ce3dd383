package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/internal/python/pyenv"
)

// headers is what the cells' PEP 723 headers ask for.
type headers struct {
	packages []string
	pythons  []requiredPython
}

type requiredPython struct{ cell, specifiers string }

func readHeaders(cells []cell) (headers, error) {
	var all headers
	for _, cell := range cells {
		script, err := pyenv.ParseScript(cell.code)
		if err != nil {
			return headers{}, fmt.Errorf("cannot run %s: %w", cell.name, err)
		}
		all.packages = append(all.packages, script.Dependencies...)
		if script.RequiresPython != "" {
			all.pythons = append(all.pythons, requiredPython{cell.name, script.RequiresPython})
		}
	}
	return all, nil
}

// explain says where packages came from, if a back end blames a --with that the user may not have given.
func (h headers) explain(err error) error {
	if len(h.packages) > 0 && strings.Contains(withFlags(err.Error()), "--with") {
		return fmt.Errorf("%w; the dependencies in the script's header count as --with", err)
	}
	return err
}

// checkHost checks this machine's Python if it is the one that will run, so
// that a mismatch shows before any package is installed.
func (h headers) checkHost(ctx context.Context, config auto.Config) error {
	automatic := config.Backend == "" || config.Backend == "auto"
	likelyNative := automatic && runtime.GOOS == "linux" && config.Image+config.Dockerfile+config.Runtime == ""
	if len(h.pythons) == 0 || !likelyNative && !usesHostPython(config.Backend) {
		return nil
	}
	if env, err := pyenv.Resolve(ctx, pyenv.Request{Python: config.Python}); err == nil { // a failure is the back end's to explain
		return h.check(env.Version)
	}
	return nil
}

// checkSandbox checks a Python that is not this machine's, if the back end knows its version.
func (h headers) checkSandbox(ctx context.Context, sandbox *cellar.Sandbox) error {
	if len(h.pythons) == 0 || usesHostPython(sandbox.Info().Backend) {
		return nil
	}
	inside, err := sandbox.Inspect(ctx)
	if err != nil || inside.Python == "" {
		return stopCause(ctx, err)
	}
	return h.check(inside.Python)
}

func usesHostPython(backend string) bool {
	return backend == "native" || backend == "landlock" || backend == "local"
}

func (h headers) check(version string) error {
	for _, python := range h.pythons {
		if ok, err := (&pyenv.Env{Version: version}).Satisfies(python.specifiers); err != nil {
			return fmt.Errorf("cannot run %s: %w", python.cell, err)
		} else if !ok {
			return fmt.Errorf("cannot run %s: it requires Python %s, and this is %s; name another with --python or --image",
				python.cell, python.specifiers, version)
		}
	}
	return nil
}
