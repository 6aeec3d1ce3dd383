package spares

import (
	"context"
	"errors"
	"time"
)

// Rehearser is a [Sandbox] that can run a trial cell and leave no trace of it.
type Rehearser interface {
	Sandbox
	Rehearse(ctx context.Context) error
}

// Rehearsed returns a new spare once it has rehearsed, or closes it.
func Rehearsed[S Rehearser](ctx context.Context, spare S, limit time.Duration) (none S, _ error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := spare.Rehearse(ctx); err != nil {
		return none, errors.Join(err, spare.Close(ctx))
	}
	return spare, nil
}
