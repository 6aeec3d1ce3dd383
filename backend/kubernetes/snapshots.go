package kubernetes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/snapshots"
	"github.com/cellar/cellar/internal/snapshots/bucket"
)

var _ cellar.Snapshotter = (*backend)(nil)

// origin is what a snapshot has besides a sandbox's state.
type origin struct {
	Name        string            `json:"name,omitempty"`
	Created     time.Time         `json:"created"`
	Retention   time.Duration     `json:"retention_ns"`
	Sandbox     string            `json:"sandbox"`
	Key         string            `json:"key,omitempty"`
	Environment string            `json:"environment,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Limits      limits            `json:"limits"`
	Functions   []declaration     `json:"functions,omitempty"`
}

func newID() string { return strings.ToLower(rand.Text()[:24]) }

func (s *state) snapshot() cellar.Snapshot {
	o := s.Snapshot
	return cellar.Snapshot{
		ID: strings.TrimPrefix(s.name, snapshotRecords), Name: o.Name, Sandbox: o.Sandbox, Key: o.Key, Environment: o.Environment, Metadata: o.Metadata,
		Created: o.Created, Expires: s.expires, Size: s.record().Size(), Missing: s.Missing,
	}
}

func (*backend) Pause(ctx context.Context, of cellar.Instance) error {
	return of.(*sandbox).save(ctx, true, always)
}

func (*backend) Paused(of cellar.Instance) bool { return of.(*sandbox).paused.Load() }

// copyLatest saves the sandbox, and passes its state to a function that copies it. A later save may delete it first.
func (s *sandbox) copyLatest(ctx context.Context, duplicate func(*record, *state) error) error {
	defer s.use()()
	if err := s.save(ctx, false, always); err != nil {
		return err
	}
	for tries := 1; ; tries++ {
		r, latest, err := s.readLatest(ctx)
		if err != nil {
			return storeError(err)
		} else if r.paused() && r.Kept.Behind { // its pod was lost, so the copies lack the same
			latest.News = latest.News.With(latest.kernels(), nil, true)
		}
		if err = duplicate(r, latest); !errors.Is(err, bucket.ErrNoRecord) || tries == maxConflicts {
			return storeError(err)
		}
	}
}

func (b *backend) Snapshot(ctx context.Context, of cellar.Instance, name string) (snapshot cellar.Snapshot, err error) {
	err = of.(*sandbox).copyLatest(ctx, func(r *record, latest *state) error {
		snapshot, err = b.copyToSnapshot(ctx, r, latest, name)
		return err
	})
	return snapshot, err
}

func (b *backend) copyToSnapshot(ctx context.Context, r *record, from *state, name string) (cellar.Snapshot, error) {
	copied := *from
	copied.name, copied.expires, copied.FromSnapshot = snapshotRecords+newID(), time.Now().Add(r.Kept.Retention), true
	copied.Missing, copied.Commands = snapshots.Lost(from.Missing, from.Commands), nil
	copied.Snapshot = &origin{name, time.Now(), r.Kept.Retention, r.ID, r.Key, r.Environment, r.Metadata, r.Kept.Asked, r.Functions}
	records := map[string]snapshots.Record{copied.name: copied.record()}
	if err := b.cluster.bucket.Tenant(r.Tenant).Copy(ctx, from.name, records, r.Kept.Quota); err != nil {
		return cellar.Snapshot{}, err
	}
	return copied.snapshot(), nil
}

// Fork makes paused sandboxes, so that each takes a pod only once it is used.
func (b *backend) Fork(ctx context.Context, of cellar.Instance, count int) (ids []string, _ error) {
	var forks []*record
	if err := of.(*sandbox).copyLatest(ctx, func(source *record, latest *state) error {
		forks = nil
		saves := map[string]snapshots.Record{}
		for range count {
			fork, copied, k := *source, *latest, source.Kept
			fork.ID, fork.Key, fork.created, fork.used, fork.stored = newID(), "", time.Now(), time.Now(), metav1.ObjectMeta{}
			fork.Previews = nil // or a link would open the forks too, even once revoked
			fork.Kept = &kept{Retention: k.Retention, Quota: k.Quota, Asked: k.Asked, Network: k.Network}
			copied.FromSnapshot = true
			fork.newSave(&copied)
			fork.Kept.use(&copied)
			fork.setPaused()
			forks, saves[copied.name] = append(forks, &fork), copied.record()
		}
		return b.cluster.bucket.Tenant(source.Tenant).Copy(ctx, latest.name, saves, source.Kept.Quota)
	}); err != nil {
		return nil, err
	}
	for made, fork := range forks {
		err := ctx.Err()
		if err == nil {
			_, err = b.publish(ctx, fork, cellar.Request{})
		}
		if err != nil { // the manager closes those that were made
			for _, unmade := range forks[made:] {
				b.cluster.discard(ctx, unmade.Tenant, unmade.Kept.Save)
			}
			return ids, err
		}
		ids = append(ids, fork.ID)
	}
	return ids, nil
}

func (b *backend) Rollback(ctx context.Context, of cellar.Instance, snapshot string) error {
	s := of.(*sandbox)
	if !s.kept {
		return errNotKept
	}
	defer s.use()()
	r, own, err := s.readLatest(ctx)
	if r == nil || err != nil && len(r.Variables) > 0 { // otherwise a rollback mends a damaged save
		return storeError(err)
	}
	from, err := b.findSnapshot(ctx, r.Tenant, snapshot)
	if err != nil {
		return err
	}
	if from.Variables = nil; own != nil {
		from.Variables = own.Variables
	}
	_, _ = s.connection(ctx) // so that the old pod can be told to end at once
	return snapshotError(s.move(ctx, r, from, false, always), snapshot)
}

func snapshotError(err error, snapshot string) error {
	if errors.Is(err, bucket.ErrNoRecord) {
		return explained{cellar.ErrNoSnapshot, snapshots.NoSnapshot(snapshot)}
	}
	return storeError(err)
}

func (b *backend) Snapshots(ctx context.Context, tenant string) (all []cellar.Snapshot, _ error) {
	entries, err := b.cluster.bucket.Tenant(tenant).Records(ctx, snapshotRecords)
	for _, s := range liveSnapshots(entries) {
		all = append(all, s.snapshot())
	}
	return all, err
}

// liveSnapshots returns the newest first.
func liveSnapshots(entries map[string]bucket.Entry) (all []*state) {
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if s, err := decodeState(name, entries[name].Record); err == nil && s.Snapshot != nil && time.Now().Before(s.expires) {
			all = append(all, s)
		}
	}
	slices.SortStableFunc(all, func(a, b *state) int { return b.Snapshot.Created.Compare(a.Snapshot.Created) })
	return all
}

// lookUp takes an id or a name, and returns the record's.
func lookUp(entries map[string]bucket.Entry, snapshot string) (name string, _ error) {
	if entry, has := entries[snapshotRecords+snapshot]; has && (entry.Damaged || time.Now().Before(entry.Expires)) {
		return snapshotRecords + snapshot, nil
	}
	for _, s := range liveSnapshots(entries) {
		if s.Snapshot.Name == snapshot {
			return s.name, nil
		}
	}
	return "", snapshotError(bucket.ErrNoRecord, snapshot)
}

// findSnapshot counts as use, so the snapshot does not expire.
func (b *backend) findSnapshot(ctx context.Context, tenant, snapshot string) (*state, error) {
	store := b.cluster.bucket.Tenant(tenant)
	entries, err := store.Records(ctx, snapshotRecords)
	name, missing := lookUp(entries, snapshot)
	if err = cmp.Or(err, missing); err != nil {
		return nil, err
	}
	found, err := decodeState(name, entries[name].Record)
	if err != nil || found.Snapshot == nil {
		return nil, explained{cellar.ErrDamaged, snapshots.ErrDamaged.Error() + ": its record fails its checksum"}
	}
	if retention := found.Snapshot.Retention; time.Until(found.expires) < retention-retention/10 {
		_ = store.Prolong(ctx, name, entries[name], time.Now().Add(retention)) // if that fails, it keeps the time that it had
	}
	return found, nil
}

// SnapshotSpec is for the manager, which lays a new sandbox's spec over it.
func (b *backend) SnapshotSpec(ctx context.Context, tenant, snapshot string) (cellar.Spec, error) {
	found, err := b.findSnapshot(ctx, tenant, snapshot)
	if err != nil {
		return cellar.Spec{}, err
	}
	spec := cellar.Spec{Snapshot: found.snapshot().ID, Environment: found.Snapshot.Environment, Limits: cellar.Limits(found.Snapshot.Limits), Env: found.Variables}
	for _, declared := range found.Snapshot.Functions {
		spec.Functions = append(spec.Functions, cellar.Function{Name: declared.Name, Description: declared.Description, Schema: declared.Schema})
	}
	return spec, nil
}

func (b *backend) DeleteSnapshot(ctx context.Context, tenant, snapshot string) error {
	store := b.cluster.bucket.Tenant(tenant)
	entries, err := store.Records(ctx, snapshotRecords)
	name, missing := lookUp(entries, snapshot)
	if err = cmp.Or(err, missing); err != nil {
		return err
	}
	return store.Remove(ctx, name)
}
