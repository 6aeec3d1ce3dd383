package cellar_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestADeadlineMovesBothWaysAndEndsABusySandbox(t *testing.T) {
	for life, deadlines := range map[time.Duration][]time.Duration{
		2 * time.Minute: {time.Minute, 2 * time.Minute}, 3 * time.Minute: {time.Hour, 3 * time.Minute}, 10 * time.Minute: {time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			sandbox, began := newRig(t, withLimits(cellar.Limits{MaxLife: 10 * time.Minute})).sandbox("key"), time.Now()
			for _, deadline := range deadlines {
				must(t, sandbox.SetDeadline(began.Add(deadline)))
			}
			wantEqual(t, "the announced life", sandbox.Info().Expires.Sub(began), life)
			result := start(t.Context(), sandbox.Kernel(""), "hang", cellar.WithTimeout(time.Hour)).wait(t)
			wantOutcome(t, result, cellar.StatusCancelled, cellar.StateLost, "expired")
			wantEqual(t, "the life", time.Since(began), life)
			wantError(t, sandbox.SetDeadline(time.Time{}), cellar.ErrExpired)
		})
	}
}

func TestAPeekAtFilesIsNotUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sandbox := newRig(t, cellar.Config{}).sandbox("key")
		must(t, sandbox.WriteFile(t.Context(), "a", strings.NewReader("a")))
		renews := func(files cellar.FileReader) bool {
			ctx := t.Context()
			before := sandbox.Info().Expires
			time.Sleep(time.Minute)
			reader, err := files.ReadFile(ctx, "a")
			must(t, errors.Join(err, second(files.ListFiles(ctx, ".", 1)), second(files.StatFile(ctx, "a")), second(sandbox.Usage(t.Context()))))
			must(t, reader.Close())
			synctest.Wait()
			return sandbox.Info().Expires.After(before)
		}
		wantEqual(t, "whether a peek renews", renews(sandbox.Peek()), false)
		wantEqual(t, "whether an ordinary look does", renews(sandbox), true)
	})
}

func TestAnObserverHearsOutputAndTheSandboxsEnd(t *testing.T) {
	var observed cellar.Call
	var overheard, heard string
	r := newRig(t, cellar.Config{Observe: func(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
		observed = call
		call.Listen(into(&overheard))
		return ctx, func(*cellar.Result, error) {}
	}})
	r.fake.On("", cellar.Result{Stdout: "out "})
	must(t, second(r.start("say").Follow(t.Context(), into(&heard))))
	wantEqual(t, "the command", fmt.Sprint(observed.Background, observed.OneCell), "true false")
	must(t, second(r.RunOnce(t.Context(), cellar.Job{}, cellar.WithOutput(into(&heard)))))
	wantEqual(t, "the job", fmt.Sprint(observed.Background, observed.OneCell), "false true")
	wantEqual(t, "what was heard", overheard+"|"+heard, "out out |out out ")
	<-observed.SandboxDone
}

func TestANetworkCanReplaceTheDefaultOnlyWhereThatHolds(t *testing.T) {
	r := newRig(t, cellar.Config{Spec: cellar.Spec{Network: cellar.Network{Allow: []string{"default.example"}, PackageIndex: true}}})
	for only, want := range map[bool]string{false: "[default.example own.example] true", true: "[own.example] false"} {
		sandbox, _, err := r.Open(t.Context(), "", cellar.Spec{Network: cellar.Network{Allow: []string{"own.example"}, Only: only}})
		must(t, err)
		wantEqual(t, "the network", fmt.Sprint(sandbox.Spec().Network.Allow, sandbox.Spec().Network.PackageIndex), want)
	}
	open := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureState}}
	_, _, err := rigOn(t, open, open, cellar.Config{}).Open(t.Context(), "", cellar.Spec{Network: cellar.Network{Only: true}})
	wantError(t, err, cellar.ErrUnsupported, "narrow")
}

func TestLookingUpATenantKeepsItsQuota(t *testing.T) {
	r := newRig(t, cellar.Config{})
	must(t, second(r.Tenant("ann", 1).Sandbox(t.Context(), "first")))
	wantError(t, second(r.Tenant("ann", 0).Sandbox(t.Context(), "second")), cellar.ErrFull)
	must(t, second(r.Tenant("ann", -1).Sandbox(t.Context(), "second")))
}
