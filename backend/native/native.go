// Package native runs sandboxes in Linux namespaces, forked from a template
// that has already done its imports. It needs Linux 5.14 or later on amd64 or
// arm64, and neither root nor a daemon. docs/security.md says what it protects.
package native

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
	// CachedImports is for a program that makes one sandbox and ends, and so preloads nothing.
	// Those of these top-level modules that the default environment has are imported once an
	// hour, and sandboxes start from an image of that in the cache. See docs/images.md.
	CachedImports []string
	// Progress is told about slow steps, such as installing packages.
	Progress io.Writer
}

// New builds the environments and starts the default one's template, so it
// fails if sandboxes cannot be made here.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	return newBackend(ctx, config)
}
