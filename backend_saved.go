package cellar

import (
	"context"
	"io"
	"os"
	"time"
)

// Saved is an [Instance]'s account of a sandbox that it has saved. With its
// parts it comes from untrusted code, and the manager only stores it.
type Saved struct {
	// Manifest says, in up to 64 MiB, how the parts make a sandbox.
	Manifest []byte
	// Missing names what could not be saved, such as a socket.
	Missing []string
	// Commands has the command lines of the processes besides kernels, which only Freeze keeps.
	Commands []string
	// Busy says that a kernel has threads or tasks, which go on changing the sandbox between calls.
	Busy bool
	// FileBytes is the least that its files take on a disk, or 0 if that is unknown.
	FileBytes int64
	// KeepWorkspace tells Restore to leave the workspace as it is, because it is a lasting one.
	KeepWorkspace bool
}

// PartWriter takes the bulk of a saved sandbox, in parts that are stored once however many saves hold them.
type PartWriter interface {
	// Add stores up to 64 MiB, and returns their SHA-256 in hex.
	Add(content io.Reader) (name string, err error)
	// Keep makes a part of the instance's latest successful Save or Restore a part of this save too.
	Keep(name string) error
}

// PartReader gives the parts of one save.
type PartReader interface {
	// Open returns a part whose checksum holds, read-only. All of them lie in
	// one folder, with nothing of any other sandbox. The caller closes the file.
	Open(name string) (*os.File, error)
}

// Snapshotter is a [Finder] that offers [FeatureSnapshots]. Since other processes
// share its sandboxes, it stores their state itself, and the manager only passes
// calls on. Its Create acts on Spec.Snapshot and Spec.AutoPause, and its instances
// resume when they are used. Each instance given to it is one of its own.
type Snapshotter interface {
	Snapshot(ctx context.Context, instance Instance, name string) (Snapshot, error)
	// Fork returns the ids of the copies.
	Fork(ctx context.Context, instance Instance, count int) ([]string, error)
	Rollback(ctx context.Context, instance Instance, snapshot string) error
	Pause(ctx context.Context, instance Instance) error
	// Paused reports whether the sandbox was paused when the instance last saw it. It does not block.
	Paused(instance Instance) bool
	Snapshots(ctx context.Context, tenant string) ([]Snapshot, error)
	DeleteSnapshot(ctx context.Context, tenant, snapshot string) error
}

// Keeping is what a [Snapshotter] needs of the manager's settings.
type Keeping struct {
	// Retention and Quota are [Config.Retention] and [Config.StateQuota].
	Retention time.Duration
	Quota     int64
	// Network is the caller's own, without the manager's default.
	Network Network
	// ReviseNetwork takes such a network that was stored, and returns what its sandbox may reach today.
	ReviseNetwork func(stored Network) (Network, error)
}
