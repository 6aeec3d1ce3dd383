package spares

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/warnings"
)

type fake struct {
	shape int
	err   error
	live  *atomic.Int32
	stuck error
}

func (f *fake) Err() error                  { return f.err }
func (f *fake) Close(context.Context) error { f.live.Add(-1); return f.stuck }

func TestPool(t *testing.T) {
	var live atomic.Int32
	broken := errors.New("broken")
	pool := New(2, &warnings.Log{}, func(_ context.Context, shape int) (*fake, error) {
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
	pool.groups[0].ready[0].err = broken
	if spare, ok := pool.Take(1); !ok || spare.shape != 1 || spare.err != nil {
		t.Errorf("took %+v, want the live spare of shape 1", spare)
	}
	if _, ok := pool.Take(1); ok {
		t.Error("a spare was given twice")
	}
	pool.refill(1, pool.Delay)
	pool.Close()
	if left := live.Load(); left != 1 {
		t.Errorf("%d sandboxes are left, want only the one taken", left)
	}
}

func TestClaimPassesOverLostSparesAndLogsWhatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var live atomic.Int32
		var logged strings.Builder
		var log warnings.Log
		log.Use(slog.New(slog.NewTextHandler(&logged, nil)))
		var startErr error
		pool := New(2, &log, func(context.Context, int) (*fake, error) {
			return &fake{live: &live, stuck: errors.New("busy")}, startErr
		})
		defer pool.Close()
		if err := pool.Fill(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
		startErr = errors.New("no room")
		fresh := &fake{live: &live}
		start := func() (*fake, error) { return fresh, nil }
		hang := func(ctx context.Context, _ *fake) error { <-ctx.Done(); return ctx.Err() }
		got, err := pool.Claim(t.Context(), 0, start, func(ctx context.Context, s *fake) error {
			if s == fresh {
				return nil
			}
			return hang(ctx, s)
		})
		if got != fresh || err != nil || live.Load() != -2 {
			t.Errorf("got %+v, %v, after closing %d", got, err, -live.Load())
		}
		time.Sleep(time.Second)
		pool.background.Wait()
		if text := logged.String(); strings.Count(text, `remove a sandbox" error=busy`) != 2 || !strings.Contains(text, `spare sandbox" error="no room"`) {
			t.Errorf("the log is %s", text)
		}

		if _, err := pool.Claim(t.Context(), 0, start, hang); !errors.Is(err, cellar.ErrLost) {
			t.Errorf("a new sandbox that does not answer gave %v", err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := pool.Claim(ctx, 0, start, hang); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a caller that left got %v", err)
		}
	})
}
