package api

import (
	"maps"
	"time"

	"github.com/cellar/cellar"
)

// The states of a sandbox.
const (
	Running = "running"
	Paused  = "paused"
)

// SnapshotRequest asks for a snapshot.
type SnapshotRequest struct {
	Name string `json:"name,omitempty" jsonschema:"Where a snapshot is asked for, a name stands for the newest that has it."`
}

// Snapshot is the JSON form of [cellar.Snapshot].
type Snapshot struct {
	ID          string            `json:"id"`
	Name        string            `json:"name,omitempty"`
	Sandbox     string            `json:"sandbox" jsonschema:"The sandbox that it was taken of."`
	Key         string            `json:"key,omitempty"`
	Environment string            `json:"environment,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Created     time.Time         `json:"created"`
	Expires     time.Time         `json:"expires" jsonschema:"When it is deleted unless it is used again."`
	Size        int64             `json:"size_bytes" jsonschema:"With what it shares with other snapshots."`
	Missing     []string          `json:"missing,omitempty" jsonschema:"What it does not hold, such as a socket or a running command."`
}

// SnapshotOf returns the JSON form of snapshot.
func SnapshotOf(snapshot cellar.Snapshot) Snapshot {
	snapshot.Created, snapshot.Expires = snapshot.Created.UTC(), snapshot.Expires.UTC()
	snapshot.Metadata = shown(snapshot.Metadata)
	return Snapshot(snapshot)
}

// These are names in the metadata of every sandbox that E2B's protocol made. They are no notes of the client's, so they are not shown.
const E2BLabel, E2BIngressLabel = "cellar.e2b", "cellar.e2b-ingress"

func shown(metadata map[string]string) map[string]string {
	metadata = maps.Clone(metadata)
	delete(metadata, E2BLabel)
	delete(metadata, E2BIngressLabel)
	return metadata
}

// SnapshotList is a tenant's snapshots, oldest first.
type SnapshotList struct {
	Snapshots []Snapshot `json:"snapshots"`
}

// ForkRequest asks for copies of a sandbox.
type ForkRequest struct {
	Count *int `json:"count,omitempty" jsonschema:"1 by default, and at most 1,000."`
}

// RollbackRequest names the snapshot to go back to.
type RollbackRequest struct {
	Snapshot string `json:"snapshot" jsonschema:"Its id or name."`
}
