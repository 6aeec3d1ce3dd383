package spares

import (
	"context"
	"fmt"
	"time"

	"github.com/cellar/cellar"
)

const claimTimeout = time.Minute

// Claim bounds the calls that give a sandbox its spec. One that does not
// answer, being paused or on a machine that has died, counts as lost.
func Claim(ctx context.Context, configure func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, claimTimeout)
	defer cancel()
	err := configure(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: it did not answer within %v", cellar.ErrLost, claimTimeout)
	}
	return err
}
