package server

import (
	"context"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/api"
)

// toolbox describes a manager's sandboxes to a model before the model has one.
type toolbox struct {
	manager *cellar.Manager

	mu       sync.Mutex
	runtimes map[string]chan *cellar.Runtime // by environment; whoever takes the value out learns it, if it is nil
}

func newToolbox(manager *cellar.Manager) *toolbox {
	return &toolbox{manager: manager, runtimes: map[string]chan *cellar.Runtime{}}
}

// tools learns an environment's packages from one throw-away sandbox. While
// there is no room for that, the descriptions go without them.
func (t *toolbox) tools(ctx context.Context, environment string) []agent.Tool {
	t.mu.Lock()
	slot := t.runtimes[environment]
	if slot == nil {
		slot = make(chan *cellar.Runtime, 1)
		slot <- nil
		t.runtimes[environment] = slot
	}
	t.mu.Unlock()

	facts := agent.ManagerFacts(t.manager)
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

func (t *toolbox) inspect(ctx context.Context, environment string) *cellar.Runtime {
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

func listTools(x *exchange, _ nothing) (api.ToolList, error) {
	environment := x.query("environment")
	if err := x.account.CheckEnvironment(environment); err != nil {
		return api.ToolList{}, err
	}
	return toolList(x.account.toolbox.tools(x.ctx, environment)), nil
}

func listSandboxTools(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.ToolList, error) {
	return toolList(agent.SandboxFacts(x.ctx, x.account.Manager, sandbox).Tools()), nil
}

func toolList(tools []agent.Tool) (list api.ToolList) {
	for _, tool := range tools {
		list.Tools = append(list.Tools, api.Tool{Name: tool.Name, Description: tool.Description, Schema: tool.Schema})
	}
	return list
}
