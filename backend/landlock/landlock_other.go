//go:build !linux

package landlock

import (
	"context"
	"fmt"
	"runtime"

	"github.com/cellar/cellar"
)

func newBackend(context.Context, Config) (cellar.Backend, error) {
	return nil, fmt.Errorf("%w: the landlock back end needs Linux, and this is %s: use backend/docker, kubernetes or remote", cellar.ErrUnsupported, runtime.GOOS)
}
