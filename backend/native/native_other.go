//go:build !linux

package native

import (
	"context"
	"fmt"
	"runtime"

	"github.com/cellar/cellar"
)

func newBackend(context.Context, Config) (cellar.Backend, error) {
	return nil, fmt.Errorf("%w: the native back end needs Linux, and this is %s: run Cellar on Linux, or use --backend remote", cellar.ErrUnsupported, runtime.GOOS)
}
