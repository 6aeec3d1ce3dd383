package rest

import (
	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/api"
)

func listTools(x *exchange, _ nothing) (api.ToolList, error) {
	environment := x.Query("environment")
	if err := x.Tenant.CheckEnvironment(environment); err != nil {
		return api.ToolList{}, err
	}
	return toolList(x.Tenant.Toolbox.Tools(x.Ctx, environment)), nil
}

func listSandboxTools(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.ToolList, error) {
	return toolList(agent.SandboxFacts(x.Ctx, x.Tenant.Manager, sandbox).Tools()), nil
}

func toolList(tools []agent.Tool) (list api.ToolList) {
	for _, tool := range tools {
		list.Tools = append(list.Tools, api.Tool{Name: tool.Name, Description: tool.Description, Schema: tool.Schema})
	}
	return list
}
