package cellar_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// cluster is a fake whose sandboxes outlive their managers.
type cluster struct {
	cellartest.Fake
	instances sync.Map // by id
}

func (c *cluster) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	instance, err := c.Fake.Create(ctx, request)
	c.instances.Store(request.ID, instance)
	return instance, err
}

func describe(request cellar.Request) cellar.Info {
	return cellar.Info{ID: request.ID, Key: request.Key, Metadata: request.Spec.Metadata, Limits: request.Spec.Limits, Created: time.Now()}
}

func (c *cluster) Find(_ context.Context, query cellar.Request) (cellar.Instance, cellar.Info, error) {
	time.Sleep(time.Millisecond)
	err := cellar.ErrNotFound
	for _, sandbox := range c.Sandboxes() {
		made := sandbox.Request
		if made.Tenant != query.Tenant || made.ID != query.ID && (query.ID != "" || made.Key != query.Key) {
			continue
		}
		if err = sandbox.Err(); err == nil {
			instance, _ := c.instances.Load(made.ID)
			return instance.(cellar.Instance), describe(made), nil
		}
	}
	return nil, cellar.Info{}, err
}

func (c *cluster) List(_ context.Context, tenant string) (infos []cellar.Info, _ error) {
	for _, sandbox := range c.Sandboxes() {
		if sandbox.Err() == nil && sandbox.Request.Tenant == tenant {
			infos = append(infos, describe(sandbox.Request))
		}
	}
	return infos, nil
}

func (c *cluster) replica(t *testing.T) *rig { return rigOn(t, c, &c.Fake, cellar.Config{}) }

func TestReplicasShareSandboxes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{}
		maker, other := c.replica(t), c.replica(t)
		made, _, err := maker.Open(t.Context(), "key", cellar.Spec{Limits: cellar.Limits{Timeout: time.Second}})
		must(t, err)
		must(t, maker.Close())

		listed, err := other.List(t.Context())
		must(t, err)
		wantEqual(t, "the listing", len(listed) == 1 && listed[0].Backend == "fake", true)
		wantError(t, second(other.Tenant("other", 0).Get(t.Context(), made.ID())), cellar.ErrNotFound)
		byKey := make(chan *cellar.Sandbox)
		go func() { byKey <- other.sandbox("key") }()
		found, err := other.Get(t.Context(), made.ID())
		must(t, err)
		wantEqual(t, "the sandbox by key", <-byKey, found)
		wantEqual(t, "its timeout", found.Info().Limits.Timeout, time.Second)

		must(t, found.Kernel("").Interrupt(t.Context()))
		wantEqual(t, "what reached the back end", c.Sandboxes()[0].Controls()[0].Action, cellar.KernelInterrupt)
		must(t, found.Close())
		wantError(t, c.Sandboxes()[0].Err(), cellar.ErrClosed)
	})
}

func TestASandboxThatAnotherReplicaKeptAliveIsNotCalledExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{}
		r := c.replica(t)
		r.run("key", "")
		pass(time.Hour)
		result := r.run("key", "")
		wantOutcome(t, result, cellar.StatusOK, cellar.StateKept)
		wantEqual(t, "the cell's number", result.Cell, 2)
	})
}

func TestAReplicaLearnsWhyAKeysSandboxEnded(t *testing.T) {
	c := &cluster{}
	c.replica(t).run("key", "")
	c.Sandboxes()[0].Kill()
	wantOutcome(t, c.replica(t).run("key", ""), cellar.StatusOK, cellar.StateLost, "died")
}

func TestAFullReplicaCanCloseAnothersSandbox(t *testing.T) {
	c := &cluster{}
	made := c.replica(t).sandbox("theirs")
	full := rigOn(t, c, &c.Fake, cellar.Config{MaxSandboxes: 1})
	full.sandbox("own")
	found, err := full.Get(t.Context(), made.ID())
	must(t, err)
	must(t, found.Close())
	wantError(t, c.Sandboxes()[0].Err(), cellar.ErrClosed)
	wantError(t, second(full.Sandbox(t.Context(), "another")), cellar.ErrFull)
}
