package snapshots

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// SweepInterval is the least time between sweeps, by all processes together.
	SweepInterval = 10 * time.Minute
	// abandonedAfter is the age at which a folder with no sound record, or an unfinished file, is a crash's remains.
	abandonedAfter = time.Hour
	// keyLife is how long a key is remembered after its sandbox was made, once that has gone.
	keyLife = 2 * 365 * 24 * time.Hour
)

// Sweep deletes what has expired or was left by a crash, unless that was done lately.
func (s *Store) Sweep(ctx context.Context) {
	stamp := filepath.Join(s.path, ".swept")
	if info, err := os.Lstat(stamp); err == nil && time.Since(info.ModTime()).Abs() < SweepInterval-time.Minute {
		return
	}
	for _, name := range names(s.path) {
		if !strings.HasPrefix(name, ".") {
			Tenant{s, filepath.Join(s.path, name)}.sweep(ctx)
		}
	}
	if ctx.Err() == nil && os.WriteFile(stamp, nil, 0o600) == nil {
		_ = os.Chtimes(stamp, time.Now(), time.Now())
	}
}

func (t Tenant) sweep(ctx context.Context) {
	for _, kind := range []Kind{Sandboxes, Snapshots} {
		for _, id := range t.List(kind) {
			if ctx.Err() != nil {
				return
			}
			t.Folder(kind, id).sweep()
		}
	}
	for _, name := range names(filepath.Join(t.path, "keys")) {
		path := filepath.Join(t.path, "keys", name)
		if name != "lock" && olderThan(path, keyLife) {
			if id, _ := os.ReadFile(path); len(names(t.Folder(Sandboxes, string(id)).path)) == 0 {
				_ = os.Remove(path)
			}
		}
	}
	p := t.parts()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.measure()
}

func (f *Folder) sweep() {
	old := olderThan(f.path, abandonedAfter)
	if _, err := f.Read(); err != nil && !old || f.Hold() != nil {
		return
	}
	defer f.Release()
	switch record, err := f.Read(); {
	case err == nil && time.Now().Before(record.Expires):
		f.dropAllBut(record.Parts)
		for _, name := range names(f.path) {
			if strings.HasPrefix(name, unfinished) {
				_ = os.Remove(f.file(name))
			}
		}
	case err == nil, isUnsound(err):
		_ = f.Remove()
	}
}

// isUnsound tells a record that will never be read from one that cannot be read just now.
func isUnsound(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged) }
