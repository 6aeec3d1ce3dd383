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
	runtimes map[string]cellar.Runtime // by environment
}

func newToolbox(manager *cellar.Manager) *toolbox {
	return &toolbox{manager: manager, runtimes: map[string]cellar.Runtime{}}
}

// tools learns an environment's packages from one throw-away sandbox. While
// there is no room for that, the descriptions go without them.
func (t *toolbox) tools(ctx context.Context, environment string) []agent.Tool {
	facts := agent.ManagerFacts(t.manager)
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, known := t.runtimes[environment]; !known {
		if sandbox, _, err := t.manager.Open(ctx, "", cellar.Spec{Environment: environment}); err == nil {
			if runtime, err := sandbox.Inspect(ctx); err == nil {
				t.runtimes[environment] = runtime
			}
			_ = sandbox.Close()
		}
	}
	facts.Runtime = t.runtimes[environment]
	return facts.Tools()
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
		list.Tools = append(list.Tools, api.Tool{Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema})
	}
	return list
}
