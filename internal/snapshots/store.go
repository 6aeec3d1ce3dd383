// Package snapshots keeps saved sandboxes in a folder that several processes may share.
//
//	1/                        the format
//	  TENANT/                 a hash of the tenant's name
//	    parts/SHA256          each part once
//	    keys/HASH             the id of a key's sandbox
//	    sandboxes/ID/         a sandbox's latest state
//	    snapshots/ID/
//	      record              a checksum and JSON, replaced as a whole
//	      parts/SHA256        hard links to the tenant's parts
//
// The links are the reference counts, so no process needs to know what the others hold.
package snapshots

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/disk/lock"
)

const format = 1

// The failures that callers act on. A missing record is [fs.ErrNotExist].
var (
	ErrDamaged = errors.New("the saved state is damaged")
	ErrQuota   = errors.New("the tenant's quota of saved state is used up")
	ErrHeld    = errors.New("another process holds it")
)

// Store is the folder. It is safe for concurrent use.
type Store struct {
	path  string
	quota int64
	// owner is held by a temporary store, so that the next can tell one that was left behind.
	owner *os.File

	mu      sync.Mutex
	tenants map[string]*parts
}

// Open opens the store in dir, and makes it if need be. Each tenant may keep quota bytes.
func Open(dir string, quota int64) (*Store, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if other, err := strconv.Atoi(entry.Name()); err == nil && other == format+1 {
			return nil, fmt.Errorf("%s holds format %d, from a later Cellar: use that one, or another folder", dir, other)
		}
	}
	path := filepath.Join(dir, strconv.Itoa(format))
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	// This also refuses a folder that another user owns.
	if err := os.Chmod(path, 0o700); err != nil {
		return nil, err
	}
	probe := filepath.Join(path, ".probe-"+rand.Text())
	defer func() { _, _ = os.Remove(probe), os.Remove(probe+"-link") }()
	if err := os.WriteFile(probe, nil, 0o600); err != nil {
		return nil, err
	} else if err := os.Link(probe, probe+"-link"); err != nil {
		return nil, fmt.Errorf("the file system must have hard links: %w", err)
	}
	return &Store{path: path, quota: quota, tenants: map[string]*parts{}}, nil
}

// OpenTemporary makes a store in the cache that lasts until Close, or the next one after a crash.
func OpenTemporary(quota int64) (*Store, error) {
	all, err := cachedir.Path("saved")
	if err != nil {
		return nil, err
	}
	for _, name := range names(all) {
		if dir := filepath.Join(all, name); olderThan(dir, time.Minute) { // a new one may not be locked yet
			if owner, err := hold(dir); err == nil {
				_, _ = owner.Close(), os.RemoveAll(dir)
			}
		}
	}
	dir := filepath.Join(all, rand.Text())
	s, err := Open(dir, quota)
	if err == nil {
		s.owner, err = hold(dir)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return s, nil
}

// Close deletes a temporary store.
func (s *Store) Close() error {
	if s.owner == nil {
		return nil
	}
	return errors.Join(s.owner.Close(), os.RemoveAll(filepath.Dir(s.path)))
}

// durable reports whether writes must reach the disk.
func (s *Store) durable() bool { return s.owner == nil }

// hold takes a folder's lock, or returns ErrHeld.
func hold(dir string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if taken, err := lock.Try(file); !taken {
		if _ = file.Close(); err == nil {
			err = ErrHeld
		}
		return nil, err
	}
	return file, nil
}

// Tenant is one tenant's share of a store. It has nothing in common with any other's.
type Tenant struct {
	store *Store
	path  string
}

// Tenant returns the share of the tenant with this name.
func (s *Store) Tenant(name string) Tenant { return Tenant{s, filepath.Join(s.path, Digest(name))} }

// Digest makes a name in a path of any text.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// Kind tells a sandbox's latest state from a snapshot.
type Kind string

// The kinds of folder.
const (
	Sandboxes Kind = "sandboxes"
	Snapshots Kind = "snapshots"
)

// Folder returns the place for an id, which the caller has checked to be letters and digits.
func (t Tenant) Folder(kind Kind, id string) *Folder {
	return &Folder{tenant: t, path: filepath.Join(t.path, string(kind), id)}
}

// List returns the ids of a kind.
func (t Tenant) List(kind Kind) []string { return names(filepath.Join(t.path, string(kind))) }

func (t Tenant) keyPath(key string) string { return filepath.Join(t.path, "keys", Digest(key)) }

// SandboxOf returns the id that the key was last given, or "". It outlasts a sandbox that expired, so that its user can be told.
func (t Tenant) SandboxOf(key string) string {
	id, _ := os.ReadFile(t.keyPath(key))
	return string(id)
}

// SetKey gives the key to a sandbox, or to none if id is "". It returns
// ErrHeld if the key no longer belongs to last, as another process was quicker.
func (t Tenant) SetKey(key, last, id string) error {
	path := t.keyPath(key)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	held, err := hold(filepath.Dir(path))
	for tries := 0; errors.Is(err, ErrHeld) && tries < 1000; tries++ {
		time.Sleep(time.Millisecond)
		held, err = hold(filepath.Dir(path))
	}
	if err != nil {
		return err
	}
	defer func() { _ = held.Close() }()
	switch {
	case t.SandboxOf(key) != last:
		return ErrHeld
	case id != "":
		return replace(path, []byte(id), false)
	case last != "":
		return os.Remove(path)
	}
	return nil
}

// replace writes a file so that a reader finds the old one or the new one, whole.
func replace(path string, content []byte, sync bool) error {
	file, err := os.CreateTemp(filepath.Dir(path), unfinished)
	if err != nil {
		return err
	}
	if _, err = file.Write(content); err == nil && sync {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}

// unfinished starts the name of a file that is being written.
const unfinished = ".new-"

// names lists a folder. One that cannot be read is empty.
func names(dir string) (all []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		all = append(all, entry.Name())
	}
	return all
}

func olderThan(path string, age time.Duration) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) > age
}

func ignoreExisting(err error) error {
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
