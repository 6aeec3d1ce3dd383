package rest

import (
	"errors"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func getAccount(x *exchange, _ nothing) (api.Account, error) {
	return api.AccountOf(x.Tenant.Manager.Account()), nil
}

func getWorkspace(x *exchange, _ nothing) (api.Workspace, error) {
	key := x.Request.PathValue("key")
	size, err := x.Tenant.Manager.WorkspaceSize(key)
	if errors.Is(err, cellar.ErrInvalid) {
		err = api.Unsupported.Errorf("this server keeps no lasting workspaces: its operator can start it with --workspace-dir")
	}
	return api.Workspace{Key: key, SizeBytes: size}, err
}

func deleteWorkspace(x *exchange, _ nothing) (nothing, error) {
	workspace, err := getWorkspace(x, nothing{})
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, x.Tenant.Manager.RemoveWorkspace(x.Ctx, workspace.Key)
}
