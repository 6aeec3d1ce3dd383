package spares

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cellar/cellar"
)

const configureTimeout = time.Minute

// Claim returns a sandbox that configure has given its spec: a spare if there is
// one, or else one from start. It then begins to replace the spare.
//
// A spare may have died unnoticed. None has run anyone's code, so if configure
// returns [cellar.ErrLost] for one, the next is tried.
func (p *Pool[K, S]) Claim(ctx context.Context, shape K, start func() (S, error), configure func(context.Context, S) error) (none S, err error) {
	for {
		s, spare := p.Take(shape)
		if !spare {
			if s, err = start(); err != nil {
				return none, err
			}
		}
		if err = p.Configure(ctx, s, configure); err == nil {
			p.refill(shape, p.Delay)
			return s, nil
		} else if !spare || !errors.Is(err, cellar.ErrLost) {
			return none, err
		}
	}
}

// Configure calls configure with a time limit, and closes the sandbox if that fails.
// One that does not answer, being paused or on a machine that has died, counts as lost.
func (p *Pool[K, S]) Configure(ctx context.Context, s S, configure func(context.Context, S) error) error {
	limited, cancel := context.WithTimeout(ctx, configureTimeout)
	defer cancel()
	err := configure(limited, s)
	if err == nil {
		return nil
	}
	if limited.Err() != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w: it did not answer within %v", cellar.ErrLost, configureTimeout)
	}
	if closeErr := s.Close(ctx); !errors.Is(closeErr, ctx.Err()) {
		p.log.Removal(closeErr)
	}
	return err
}
