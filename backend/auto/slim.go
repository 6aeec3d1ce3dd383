//go:build slim

package auto

import (
	"context"
	"fmt"

	"github.com/cellar/cellar"
)

func (Config) docker(context.Context) (cellar.Backend, error) {
	return nil, fmt.Errorf("%w: the docker back end is left out of this build: build without `-tags slim`", cellar.ErrUnsupported)
}
