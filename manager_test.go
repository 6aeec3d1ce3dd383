package cellar_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// slowRig takes a second to make each sandbox.
func slowRig(t *testing.T, config cellar.Config) *rig {
	fake := &cellartest.Fake{}
	return rigOn(t, hooked{Fake: fake, create: func(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
		select {
		case <-time.After(time.Second):
		case <-ctx.Done():
		}
		return fake.Create(ctx, request)
	}}, fake, config)
}

func TestARaceOnOneKeyMakesOneSandbox(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, cellar.Config{})
		began := time.Now()
		var racers sync.WaitGroup
		for i := range 40 {
			racers.Go(func() { r.run(fmt.Sprint(i%2), "") })
		}
		racers.Wait()
		wantEqual(t, "the number of sandboxes", len(r.fake.Sandboxes()), 2)
		wantEqual(t, "the time to make two side by side", time.Since(began), time.Second)
	})
}

func TestAWaiterTakesOverFromAMakerThatGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, cellar.Config{MaxSandboxes: 1})
		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		failed := make(chan error, 1)
		go func() { failed <- second(r.Sandbox(brief, "key")) }()
		synctest.Wait()
		r.sandbox("key")
		wantError(t, <-failed, context.DeadlineExceeded)
	})
}

func TestOpen(t *testing.T) {
	r := newRig(t, cellar.Config{Spec: cellar.Spec{
		Limits: cellar.Limits{Timeout: time.Second, Memory: 1 << 30}, Env: map[string]string{"A": "base", "B": "base"},
		Network: cellar.Network{Allow: []string{"a.example"}},
	}})
	spec := cellar.Spec{Limits: cellar.Limits{Memory: 64 << 20}, Env: map[string]string{"B": "own"}, Network: cellar.Network{Allow: []string{"b.example"}}}
	first, created, err := r.Open(t.Context(), "key", spec)
	must(t, err)
	wantEqual(t, "created", created, true)
	spec.Env["B"] = "changed later"
	request := r.fake.Sandboxes()[0].Request
	wantEqual(t, "what was asked", request.Asked, cellar.Limits{Timeout: time.Second, Memory: 64 << 20})
	wantEqual(t, "the disk limit", request.Spec.Limits.Disk, cellar.DefaultLimits().Disk)
	wantEqual(t, "the joined spec", fmt.Sprint(request.Spec.Env, request.Spec.Network.Allow), "map[A:base B:own] [a.example b.example]")

	again, created, err := r.Open(t.Context(), "key", cellar.Spec{})
	must(t, err)
	wantEqual(t, "the second answer", again == first && !created, true)
	for range 2 {
		_, created, err = r.Open(t.Context(), "", cellar.Spec{})
		wantEqual(t, "created without a key", created && err == nil, true)
	}
	for _, key := range []string{"", "\xff", strings.Repeat("k", 513)} {
		wantError(t, second(r.Sandbox(t.Context(), key)), cellar.ErrInvalid, "key")
	}
}

func TestMalformedSpecsAreRefusedBeforeTheBackEnd(t *testing.T) {
	r := newRig(t, cellar.Config{})
	nothing := func(context.Context, json.RawMessage) (any, error) { return 0, nil }
	for part, spec := range map[string]cellar.Spec{
		"negative":      {Limits: cellar.Limits{TTL: -1}},
		"TTL of 1.8µs":  {Limits: cellar.Limits{TTL: 1800}},
		"memory limit":  {Limits: cellar.Limits{Memory: 512}},
		"output limit":  {Limits: cellar.Limits{Output: 1}},
		"processes":     {Limits: cellar.Limits{Processes: 1}},
		"CPUs":          {Limits: cellar.Limits{CPUs: math.NaN()}},
		`"A=B"`:         {Env: map[string]string{"A=B": ""}},
		"variables":     {Env: map[string]string{"A": strings.Repeat("v", 1<<17)}},
		"metadata":      {Metadata: map[string]string{"A": strings.Repeat("v", 1<<17)}},
		"absolute path": {Mounts: []cellar.Mount{{Host: ".", Guest: "data"}}},
		`"/a/.."`:       {Mounts: []cellar.Mount{{Host: ".", Guest: "/a/.."}}},
		"no such":       {Mounts: []cellar.Mount{{Host: "missing", Guest: "/data"}}},
		"Python name":   {Functions: []cellar.Function{{Name: "class", Call: nothing}}},
		"twice":         {Functions: []cellar.Function{{Name: "f", Call: nothing}, {Name: "f", Call: nothing}}},
		"no Call":       {Functions: []cellar.Function{{Name: "f"}}},
		"schema":        {Functions: []cellar.Function{{Name: "f", Call: nothing, Schema: json.RawMessage(`[]`)}}},
	} {
		_, _, err := r.Open(t.Context(), "key", spec)
		wantError(t, err, cellar.ErrInvalid, part)
		wantError(t, spec.Validate(), cellar.ErrInvalid, part)
	}
	wantEqual(t, "the number of sandboxes", len(r.fake.Sandboxes()), 0)
}

func TestADefaultThatCannotBeEnforcedIsReported(t *testing.T) {
	fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureState, cellar.FeatureDiskLimit}}
	r := rigOn(t, fake, fake, cellar.Config{})
	wantEqual(t, "the unenforced limits", fmt.Sprint(r.sandbox("key").Info().Unenforced), "[memory_limit process_limit cpu_limit]")
	wantError(t, r.Warm(t.Context(), cellar.Spec{Limits: cellar.Limits{CPUs: 2}}), cellar.ErrUnsupported, "fake", "cpu_limit")
}

func TestCapsCountSandboxesThatAreBeingMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := slowRig(t, cellar.Config{MaxSandboxes: 2})
		var makers sync.WaitGroup
		makers.Go(func() { r.sandbox("a") })
		makers.Go(func() { r.sandbox("b") })
		synctest.Wait()
		wantError(t, second(r.Sandbox(t.Context(), "c")), cellar.ErrFull, "cap of 2")
		makers.Wait()
		wantError(t, second(r.RunOnce(t.Context(), cellar.Job{})), cellar.ErrFull)
		must(t, r.sandbox("a").Close())

		broken := errors.New("broken")
		r.fake.FailCreate(broken)
		wantError(t, second(r.Sandbox(t.Context(), "c")), broken)
		r.fake.FailCreate(nil)
		r.sandbox("c")
	})
}

func TestTenants(t *testing.T) {
	r := newRig(t, cellar.Config{MaxSandboxes: 3})
	small, large := r.Tenant("small", 1), r.Tenant("large", 0)
	own, err := small.Sandbox(t.Context(), "key")
	must(t, err)
	wantError(t, second(small.Sandbox(t.Context(), "other")), cellar.ErrFull, "quota of 1")
	other, err := large.Sandbox(t.Context(), "key")
	must(t, err)
	wantEqual(t, "the tenant that the back end was told", r.fake.Sandboxes()[1].Request.Tenant, "large")
	wantError(t, second(large.Get(t.Context(), own.ID())), cellar.ErrNotFound)
	listed, err := large.List(t.Context())
	must(t, err)
	wantEqual(t, "the listing", len(listed) == 1 && listed[0].ID == other.ID(), true)
	r.sandbox("key")
	wantError(t, second(large.Sandbox(t.Context(), "other")), cellar.ErrFull, "cap of 3")
}

func TestClosingATenantSparesTheOthers(t *testing.T) {
	r := newRig(t, cellar.Config{})
	kept, tenant := r.sandbox("key"), r.Tenant("brief", 1)
	closed, err := tenant.Sandbox(t.Context(), "key")
	must(t, err)
	must(t, tenant.Close())
	wantError(t, second(closed.Run(t.Context(), "1")), cellar.ErrClosed)
	must(t, second(kept.Run(t.Context(), "1")))
	must(t, second(tenant.Sandbox(t.Context(), "key")))
}

func TestSecondsGivenAsNanosecondsDoNotEndASandbox(t *testing.T) {
	sandbox := newRig(t, cellar.Config{}).sandbox("key")
	wantError(t, sandbox.Renew(t.Context(), 1800), cellar.ErrInvalid, "1.8µs", "millisecond")
	must(t, second(sandbox.Run(t.Context(), "1")))
}

func TestCloseEndsEverythingBeforeTheBackEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake, closes := &cellartest.Fake{}, 0
		r := rigOn(t, hooked{
			Fake: fake,
			create: func(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
				time.Sleep(time.Second)
				return fake.Create(context.WithoutCancel(ctx), request)
			},
			closed: func() {
				closes++
				wantEqual(t, "the number of instances", len(fake.Sandboxes()), 4)
				for _, sandbox := range fake.Sandboxes() {
					wantError(t, sandbox.Err(), cellar.ErrClosed)
				}
			},
		}, fake, cellar.Config{})
		running := start(t.Context(), r.sandbox("busy").Kernel(""), "hang")
		resetting, late := r.sandbox("reset"), make(chan error, 2)
		go func() { late <- second(r.Tenant("other", 0).Sandbox(t.Context(), "late")) }()
		time.Sleep(time.Millisecond)
		go func() { late <- resetting.Reset(t.Context()) }()
		synctest.Wait()

		must(t, errors.Join(r.Close(), r.Close()))
		wantEqual(t, "the number of closes", closes, 1)
		wantOutcome(t, running.wait(t), cellar.StatusCancelled, cellar.StateLost)
		for _, err := range []error{<-late, <-late, second(r.Sandbox(t.Context(), "busy")), r.Warm(t.Context(), cellar.Spec{})} {
			wantError(t, err, cellar.ErrClosed)
		}
	})
}

func TestRandomUseLeaksNoSandbox(t *testing.T) {
	r := newRig(t, cellar.Config{MaxSandboxes: 3, Spec: cellar.Spec{Limits: cellar.Limits{TTL: time.Millisecond, Timeout: time.Millisecond}}})
	var users sync.WaitGroup
	for user := range uint64(8) {
		users.Go(func() {
			random, ctx := rand.New(rand.NewPCG(user, 1)), t.Context()
			for range 300 {
				sandbox, err := r.Sandbox(ctx, fmt.Sprint(random.IntN(4)))
				if err == nil {
					err = []func() error{
						sandbox.Close,
						func() error { return sandbox.Reset(ctx) },
						func() error { return second(sandbox.Run(ctx, "hang")) },
						func() error { return second(sandbox.Shell(ctx, "")) },
						func() error { return sandbox.Kernel("").Close(ctx) },
						func() error { return second(r.List(ctx)) },
					}[random.IntN(6)]()
				}
				if err != nil && !errors.Is(err, cellar.ErrFull) && !errors.Is(err, cellar.ErrClosed) && !errors.Is(err, cellar.ErrExpired) {
					t.Error(err)
				}
			}
		})
	}
	users.Wait()
	must(t, r.Close())
	for _, sandbox := range r.fake.Sandboxes() {
		wantError(t, sandbox.Err(), cellar.ErrClosed)
	}
}
