package rest

import (
	"context"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func createSnapshot(x *exchange, sandbox *cellar.Sandbox, request api.SnapshotRequest) (api.Snapshot, error) {
	snapshot, err := sandbox.Snapshot(x.Ctx, request.Name)
	return api.SnapshotOf(snapshot), err
}

func listSnapshots(x *exchange, _ nothing) (api.SnapshotList, error) {
	list := api.SnapshotList{Snapshots: []api.Snapshot{}}
	all, err := x.Tenant.Manager.Snapshots(x.Ctx)
	for _, snapshot := range all {
		list.Snapshots = append(list.Snapshots, api.SnapshotOf(snapshot))
	}
	return list, err
}

func deleteSnapshot(x *exchange, _ nothing) (nothing, error) {
	return nothing{}, x.Tenant.Manager.DeleteSnapshot(x.Ctx, x.Request.PathValue("snapshot"))
}

func forkSandbox(x *exchange, sandbox *cellar.Sandbox, request api.ForkRequest) (list api.SandboxList, _ error) {
	if request.Count == nil {
		request.Count = new(1)
	}
	forks, err := sandbox.Fork(x.Ctx, *request.Count)
	for _, fork := range forks {
		list.Sandboxes = append(list.Sandboxes, api.SandboxOf(fork.Info()))
	}
	return list, err
}

func rollBackSandbox(x *exchange, sandbox *cellar.Sandbox, request api.RollbackRequest) (nothing, error) {
	return nothing{}, sandbox.Rollback(x.Ctx, request.Snapshot)
}

func pauseSandbox(x *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
	return nothing{}, sandbox.Pause(x.Ctx)
}

func eraseKey(x *exchange, _ nothing) (nothing, error) {
	x.Ctx = context.WithoutCancel(x.Ctx) // a client that hangs up still wants all of it gone
	if err := x.Tenant.Manager.Erase(x.Ctx, x.Query("key")); err != nil || x.Tenant.Artifacts == nil {
		return nothing{}, err
	}
	return deleteArtifacts(x, nothing{})
}
