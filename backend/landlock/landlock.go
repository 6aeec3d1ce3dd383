// Package landlock runs sandboxes where namespaces are refused, as in a default container or on
// Ubuntu 24.04. Landlock and seccomp confine them, and a broker decides what those two cannot. It
// needs Linux 5.19 or later on amd64 or arm64, and no privilege. docs/landlock.md says what it protects.
package landlock

import (
	"context"
	"io"

	"github.com/cellar/cellar"
)

// Config sets up the back end. The zero value runs the python3 on PATH.
type Config struct {
	// Environment is the default one, and Environments holds others by name.
	Environment  cellar.Environment
	Environments map[string]cellar.Environment
	// Spares is how many sandboxes are kept ready: 2 by default, none if negative.
	Spares int
	// Progress is told about slow steps, such as installing packages.
	Progress io.Writer
}

// New builds the environments and starts the default one's template, so it
// fails if sandboxes cannot be made here.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	return newBackend(ctx, config)
}
