package tenancy

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

// Toolbox describes a manager's sandboxes to a model before the model has one.
type Toolbox struct {
	manager *cellar.Manager
	quota   atomic.Int64 // the tenant's, which it keeps here

	mu       sync.Mutex
	runtimes map[string]chan *cellar.Runtime // by environment; each is a lock that holds the value, nil until it is known
}

// NewToolbox returns a toolbox that has not looked at any environment yet.
func NewToolbox(manager *cellar.Manager) *Toolbox {
	return &Toolbox{manager: manager, runtimes: map[string]chan *cellar.Runtime{}}
}

// Tools learns an environment's packages from one throw-away sandbox. While
// there is no room for that, the descriptions go without them.
func (t *Toolbox) Tools(ctx context.Context, environment string) []agent.Tool {
	t.mu.Lock()
	slot := t.runtimes[environment]
	if slot == nil {
		slot = make(chan *cellar.Runtime, 1)
		slot <- nil
		t.runtimes[environment] = slot
	}
	t.mu.Unlock()

	facts := agent.ManagerFacts(t.manager)
	facts.Spec.Environment = cmp.Or(environment, facts.Spec.Environment)
	select {
	case runtime := <-slot:
		defer func() { slot <- runtime }()
		if runtime == nil {
			runtime = t.inspect(ctx, environment)
		}
		if runtime != nil {
			facts.Runtime = *runtime
		}
	case <-ctx.Done():
	}
	return facts.Tools()
}

func (t *Toolbox) inspect(ctx context.Context, environment string) *cellar.Runtime {
	if quota := int(t.quota.Load()); quota > 0 { // a description is not worth evicting a sandbox for
		infos, _ := t.manager.List(ctx)
		live := 0
		for _, info := range infos {
			if !info.Paused {
				live++
			}
		}
		if live >= quota {
			return nil
		}
	}
	sandbox, _, err := t.manager.Open(ctx, "", cellar.Spec{Environment: environment})
	if err != nil {
		return nil
	}
	defer func() { _ = sandbox.Close() }()
	runtime, err := sandbox.Inspect(ctx)
	if err != nil {
		return nil
	}
	return &runtime
}
