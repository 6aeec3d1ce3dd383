package forked

import (
	"context"
	"os"
	"time"

	"github.com/cellar/cellar"
)

// The tests use the native back end, which imports this package, so they have to be outside it.

type Template = template

const KeptSlots = keptSlots

var ErrRetry, Retry = errRetry, retry

func (b *Backend) Inner() *Backend { return b }

func (b *Backend) CreateOnce(ctx context.Context, request cellar.Request) error {
	_, err := b.create(ctx, request)
	return err
}

// Templates returns each tenant's.
func (b *Backend) Templates() map[string]*Template {
	b.mu.Lock()
	defer b.mu.Unlock()
	templates := map[string]*Template{}
	for key, s := range b.slots {
		templates[key.Tenant] = s.current
	}
	return templates
}

func (b *Backend) AgeSlots() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, s := range b.slots {
		s.lastUsed = s.lastUsed.Add(-idleSlotLife - time.Second)
	}
}

func (t *template) Age() {
	t.backend.mu.Lock()
	defer t.backend.mu.Unlock()
	t.started = time.Now().Add(-templateLife)
}

func (t *template) Launcher() *os.Process { return t.launcher.Process }
func (t *template) Dead() <-chan struct{} { return t.dead }
func (t *template) Holders() int64        { return t.holders.Load() }
func (t *template) Alive() bool           { return t.alive() }
func (t *template) Kill()                 { t.kill() }

// OpenPart returns a part as a sandbox would get it.
func (t *template) OpenPart(ctx context.Context, parts cellar.PartReader, name string) (*os.File, error) {
	cloned := t.cloneParts(ctx, parts)
	defer func() { _ = cloned.tree.Close() }()
	return cloned.Open(name)
}
