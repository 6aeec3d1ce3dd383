// Package auto picks a back end that works on this machine.
package auto

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/backend/native"
)

// Config describes the back end to make. The zero value runs the python3 on PATH.
type Config struct {
	// Backend is "native" or "local". Empty or "auto" takes one that isolates
	// code; it never takes "local".
	Backend string

	// Python, Packages, Preload and Env make up the default environment. See [cellar.Environment].
	Python   string
	Packages []string
	Preload  []string
	Env      map[string]string
	// Environments holds further ones, by name.
	Environments map[string]cellar.Environment

	// Spares is how many sandboxes are kept ready: 2 by default, none if negative.
	Spares int
	// Progress is told about slow steps, such as installing packages. Without it,
	// the warning about the local back end goes to standard error.
	Progress io.Writer
}

// New makes the back end, and fails if it does not work here.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	standard := cellar.Environment{Python: config.Python, Packages: config.Packages, Preload: config.Preload, Env: config.Env}
	switch config.Backend {
	case "", "auto", "native":
		return native.New(ctx, native.Config{Environment: standard, Environments: config.Environments, Spares: config.Spares, Progress: config.Progress})
	case "local":
		warnings := config.Progress
		if warnings == nil {
			warnings = os.Stderr
		}
		_, _ = fmt.Fprintln(warnings, "warning: the local back end has no isolation: code can do whatever this user can")
		return local.New(ctx, local.Config{Environment: standard, Environments: config.Environments, Progress: config.Progress})
	}
	return nil, fmt.Errorf("%w: unknown back end %q: use auto, native or local", cellar.ErrInvalid, config.Backend)
}
