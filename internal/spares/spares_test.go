package spares

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
)

type fake struct {
	shape int
	err   error
	live  *atomic.Int32
}

func (f *fake) Err() error                  { return f.err }
func (f *fake) Close(context.Context) error { f.live.Add(-1); return nil }

func TestPool(t *testing.T) {
	var live atomic.Int32
	broken := errors.New("broken")
	pool := New(2, func(_ context.Context, shape int) (*fake, error) {
		if shape < 0 {
			return nil, broken
		}
		live.Add(1)
		return &fake{shape: shape, live: &live}, nil
	})
	if err := pool.Fill(t.Context(), -1); !errors.Is(err, broken) {
		t.Errorf("a failed start gave %v", err)
	}
	for shape := range maxShapes + 1 {
		if err := pool.Fill(t.Context(), shape); err != nil {
			t.Fatal(err)
		}
	}
	if _, ok := pool.Take(0); ok {
		t.Error("the shape used longest ago kept its spares")
	}
	pool.shelves[0].ready[0].err = broken
	if spare, ok := pool.Take(1); !ok || spare.shape != 1 || spare.err != nil {
		t.Errorf("took %+v, want the live spare of shape 1", spare)
	}
	if _, ok := pool.Take(1); ok {
		t.Error("a spare was given twice")
	}
	pool.Refill(1)
	pool.Close()
	if left := live.Load(); left != 1 {
		t.Errorf("%d sandboxes are left, want only the one taken", left)
	}
}

func TestASpareThatDoesNotAnswerIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
		if err := Claim(t.Context(), hang); !errors.Is(err, cellar.ErrLost) {
			t.Errorf("got %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := Claim(ctx, hang); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that left got %v", err)
		}
	})
}
