package kubernetes

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/snapshots"
	"github.com/cellar/cellar/internal/snapshots/bucket"
)

// The names of records in the bucket begin with these.
const sandboxRecords, snapshotRecords = "sandboxes/", "snapshots/"

// kept is the part of a record that a sandbox has if it was made with a bucket. It has no pod while it is paused.
type kept struct {
	// Save names its latest state in the bucket, which never changes. Replacing the name is what makes a save count.
	// It is "" while there is nothing to keep, and HasState is false while that is only its variables.
	Save     string `json:"save,omitempty"`
	HasState bool   `json:"has_state,omitempty"`
	// Behind says that it has been used since then, and Loss why its pod went if no pause took it.
	Behind bool    `json:"behind,omitempty"`
	Loss   *ending `json:"loss,omitempty"`
	// Untold has the kernels that have yet to hear the news. That is in the bucket, as it may quote secrets.
	Untold map[string]int `json:"untold,omitempty"`
	// Expires is when it is deleted, while it is paused.
	Expires time.Time `json:"expires,omitzero"`

	// Retention and Quota are those of the replica that made or resumed it.
	Retention time.Duration `json:"retention_ns"`
	Quota     int64         `json:"quota"`
	// Asked and Network are the caller's own, without a replica's defaults.
	Asked   limits         `json:"asked"`
	Network cellar.Network `json:"network"`

	// Users has the end of each replica's turn to change it.
	Users map[string]time.Time `json:"users,omitempty"`
	Saver *saver               `json:"saver,omitempty"`
}

func (r *record) paused() bool { return r.Kept != nil && r.pod == "" }

// setPaused leaves the record without a pod.
func (r *record) setPaused() {
	k := r.Kept
	r.pod, k.Users, k.Saver, k.Expires = "", nil, nil, time.Now().Add(k.Retention)
}

// state is a record in the bucket. Its JSON is a stored format, so it only gains fields.
type state struct {
	Variables map[string]string `json:"variables,omitempty"`
	// Manifest names the part that holds Saved.Manifest. It is "" for a sandbox that is as new.
	Manifest     string          `json:"manifest,omitempty"`
	Missing      []string        `json:"missing,omitempty"`
	Commands     []string        `json:"commands,omitempty"`
	Runtime      cellar.Runtime  `json:"runtime,omitzero"`
	News         *snapshots.News `json:"news,omitempty"`
	FromSnapshot bool            `json:"from_snapshot,omitempty"`
	// Snapshot is set in a snapshot's.
	Snapshot *origin `json:"snapshot,omitempty"`

	name    string
	expires time.Time
	parts   map[string]int64
}

func decodeState(name string, stored snapshots.Record) (*state, error) {
	s := &state{name: name, expires: stored.Expires, parts: stored.Parts}
	if err := json.Unmarshal(stored.About, s); err != nil {
		return nil, fmt.Errorf("%w: %w", snapshots.ErrDamaged, err)
	}
	return s, nil
}

func (s *state) record() snapshots.Record {
	about, _ := json.Marshal(s) // the schemas in it have been checked
	return snapshots.Record{Expires: s.expires, Parts: s.parts, About: about}
}

// saves begins the names of all the sandbox's states.
func (r *record) saves() string { return sandboxRecords + r.ID + "/" }

// newSave names a state of the sandbox, which outlasts the lease by no more than the retention time.
func (r *record) newSave(s *state) {
	s.name = r.saves() + strings.ToLower(rand.Text()[:16])
	s.expires, s.Snapshot = time.Now().Add(r.Kept.Retention), nil
}

// use makes a stored state the sandbox's.
func (k *kept) use(s *state) {
	k.Save, k.HasState, k.Untold = s.name, s.Manifest != "", nil
	if s.News != nil {
		k.Untold = s.News.Clone().Untold
	}
}

var errNoBucket = explained{cellar.ErrUnsupported, "this sandbox is kept in a bucket, and this replica has none: give it the same kubernetes.Config.Bucket as the others"}

func (c *cluster) store(tenant string) (*bucket.Tenant, error) {
	if c.bucket == nil {
		return nil, errNoBucket
	}
	return c.bucket.Tenant(tenant), nil
}

// latest reads the state that a record names, with as much of its news as is untold.
func (c *cluster) latest(ctx context.Context, r *record) (*state, error) {
	store, err := c.store(r.Tenant)
	if err != nil || r.Kept.Save == "" {
		return &state{}, err
	}
	stored, err := store.Read(ctx, r.Kept.Save)
	if err != nil {
		return nil, err
	}
	s, err := decodeState(r.Kept.Save, stored)
	if err == nil && len(r.Kept.Untold) == 0 {
		s.News = nil
	} else if err == nil && s.News != nil {
		s.News.Untold = r.Kept.Untold
	}
	return s, err
}

// readLatest returns the sandbox's record and state. Another replica may replace that between the two readings.
func (s *sandbox) readLatest(ctx context.Context) (r *record, latest *state, err error) {
	cluster := s.backend.cluster
	for last := ""; ; last = r.Kept.Save {
		if r, err = cluster.checkRecord(ctx, s.lease, s.id); err != nil {
			return nil, nil, s.learn(err)
		} else if latest, err = cluster.latest(ctx, r); !errors.Is(err, bucket.ErrNoRecord) || last == r.Kept.Save {
			return r, latest, err
		}
	}
}

// discard deletes the saves whose names begin with prefix.
func (c *cluster) discard(ctx context.Context, tenant, prefix string) {
	if c.bucket != nil && prefix != "" {
		if err := c.bucket.Tenant(tenant).Remove(context.WithoutCancel(ctx), prefix); err != nil {
			c.log.Warn("cannot delete saved state, so a later sweep will", "error", err)
		}
	}
}

// explained is an error of one of the library's kinds, in its own words.
type explained struct {
	kind    error
	message string
}

func (e explained) Error() string { return e.message }
func (e explained) Unwrap() error { return e.kind }

// storeError gives the store's failures the library's kinds.
func storeError(err error) error {
	switch {
	case errors.Is(err, bucket.ErrNoRecord):
		// This ends nothing, as the replica may only have been given the wrong bucket.
		return explained{cellar.ErrDamaged, "the bucket lacks the sandbox's saved state: check that every replica has the same kubernetes.Config.Bucket, or close the sandbox"}
	case errors.Is(err, snapshots.ErrDamaged):
		return explained{cellar.ErrDamaged, err.Error()}
	case errors.Is(err, snapshots.ErrQuota):
		return explained{cellar.ErrDiskFull, err.Error() + ": " + snapshots.QuotaFix}
	}
	return err
}
