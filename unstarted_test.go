package cellar_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// sluggish never gets as far as starting the code.
type sluggish struct{ cellar.Instance }

func (sluggish) Execute(ctx context.Context, _ cellar.Execution) (*cellar.Result, error) {
	<-ctx.Done()
	return nil, fmt.Errorf("cannot send the code: %w", ctx.Err())
}

func TestCodeThatIsStoppedBeforeItStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := &cellartest.Fake{}
		r := rigOn(t, hooked{Fake: fake, create: func(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
			instance, err := fake.Create(ctx, request)
			return sluggish{instance}, err
		}}, fake, cellar.Config{})
		sandbox := r.sandbox("key")
		kernel := sandbox.Kernel("")
		wantOutcome(t, r.run("key", "", cellar.WithTimeout(time.Second)), cellar.StatusTimeout, cellar.StateKept, "None of the code ran", "timeout of 1s")

		cell := start(t.Context(), kernel, "")
		must(t, kernel.Interrupt(t.Context()))
		wantOutcome(t, cell.wait(t), cellar.StatusCancelled, cellar.StateKept, "None of the code ran")

		ctx, cancel := context.WithCancel(t.Context())
		cell = start(ctx, kernel, "")
		cancel()
		wantError(t, cell.error(), context.Canceled)

		cell = start(t.Context(), kernel, "")
		must(t, sandbox.Close())
		wantError(t, cell.error(), cellar.ErrClosed)
	})
}

func TestHintsGiveNoFigureForALimitThatIsNotEnforced(t *testing.T) {
	fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureState, cellar.FeatureIsolation}}
	r := rigOn(t, fake, fake, cellar.Config{})
	for _, failure := range []cellar.Result{{Status: cellar.StatusOutOfMemory}, raised("OSError", "No space left on device"), raised("RuntimeError", "can't start new thread")} {
		if hint := r.answer(failure).Hint; hint == "" || strings.ContainsAny(hint, "0123456789") {
			t.Errorf("got the hint %q", hint)
		}
	}
}
