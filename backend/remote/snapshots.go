package remote

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

var _ cellar.Snapshotter = (*backend)(nil)

func (*backend) Snapshot(ctx context.Context, of cellar.Instance, name string) (cellar.Snapshot, error) {
	var snapshot api.Snapshot
	err := of.(*instance).call(ctx, http.MethodPost, "/snapshots", api.SnapshotRequest{Name: name}, &snapshot)
	return snapshotOf(snapshot), err
}

func snapshotOf(snapshot api.Snapshot) cellar.Snapshot {
	snapshot.Key, snapshot.Metadata = ownLabels(snapshot.Key, snapshot.Metadata)
	return cellar.Snapshot(snapshot)
}

func (*backend) Fork(ctx context.Context, of cellar.Instance, count int) (ids []string, _ error) {
	var list api.SandboxList
	err := of.(*instance).call(ctx, http.MethodPost, "/fork", api.ForkRequest{Count: &count}, &list)
	for _, fork := range list.Sandboxes {
		ids = append(ids, fork.ID)
	}
	return ids, err
}

func (b *backend) Rollback(ctx context.Context, of cellar.Instance, snapshot string) error {
	i := of.(*instance)
	id, err := b.snapshotID(ctx, i.tenant, snapshot)
	if err != nil {
		return err
	}
	return i.call(ctx, http.MethodPost, "/rollback", api.RollbackRequest{Snapshot: id}, nil)
}

func (*backend) Pause(ctx context.Context, of cellar.Instance) error {
	i := of.(*instance)
	err := i.call(ctx, http.MethodPost, "/pause", nil, nil)
	i.paused.Store(err == nil)
	return err
}

func (*backend) Paused(of cellar.Instance) bool { return of.(*instance).paused.Load() }

// leavesPaused has the paths below a sandbox's whose calls do not resume it.
var leavesPaused = []string{"", "/runtime", "/usage", "/snapshots", "/fork"}

func (b *backend) Snapshots(ctx context.Context, tenant string) (all []cellar.Snapshot, _ error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var list api.SnapshotList
	err := b.client.call(ctx, http.MethodGet, "/v1/snapshots", nil, &list)
	for _, snapshot := range list.Snapshots {
		if snapshot.Metadata[tenantLabel] == tenant {
			all = append(all, snapshotOf(snapshot))
		}
	}
	return all, err
}

func (b *backend) DeleteSnapshot(ctx context.Context, tenant, snapshot string) error {
	id, err := b.snapshotID(ctx, tenant, snapshot)
	if err != nil {
		return err
	}
	return b.client.call(ctx, http.MethodDelete, "/v1/snapshots/"+escape(id), nil, nil)
}

// snapshotID looks only among the tenant's snapshots, since the server would take any of the token's.
func (b *backend) snapshotID(ctx context.Context, tenant, snapshot string) (string, error) {
	all, err := b.Snapshots(ctx, tenant)
	for _, other := range slices.Backward(all) {
		if other.ID == snapshot || other.Name == snapshot {
			return other.ID, nil
		}
	}
	return "", cmp.Or[error](err, api.SnapshotNotFound.Errorf("there is no snapshot %.64q: it was deleted, has expired, or was never made", snapshot))
}
