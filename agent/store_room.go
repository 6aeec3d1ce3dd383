package agent

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/folder"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	partialPrefix = ".partial-"
	// ownerFile names the [DirectoryStore.Owner] of a key's folder, as its name may be a hash.
	ownerFile = ".owner"
)

var processStart = time.Now()

// directoryRoom is what a [DirectoryStore] holds.
type directoryRoom struct {
	surveyed sync.Once
	used     atomic.Int64
}

// Used returns the bytes that the Owner's artifacts take. Its first call, which Save makes too,
// reads all of their folders, and removes the half-written files that a killed process left in any.
func (s *DirectoryStore) Used() int64 {
	s.room.surveyed.Do(func() {
		if s.Flat {
			removePartials(s.Dir)
			return
		}
		entries, _ := os.ReadDir(s.Dir)
		for _, entry := range entries {
			if path := filepath.Join(s.Dir, entry.Name()); entry.IsDir() {
				removePartials(path)
				s.room.used.Add(s.ownedSize(path))
			}
		}
	})
	return s.room.used.Load()
}

// removePartials spares any that another process has written to since this one started.
func removePartials(path string) {
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), partialPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && info.ModTime().Before(processStart) {
			_ = os.Remove(filepath.Join(path, entry.Name()))
		}
	}
}

func (s *DirectoryStore) owns(path string) bool {
	owner, _ := os.ReadFile(filepath.Join(path, ownerFile))
	return s.Owner != "" && string(owner) == s.Owner
}

// ownedSize is what a key's folder counts for. Files that are being written are counted as they come instead.
func (s *DirectoryStore) ownedSize(path string) (size int64) {
	if !s.owns(path) {
		return 0
	}
	_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasPrefix(entry.Name(), ".") {
			return nil //nolint:nilerr // what cannot be read is not counted
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size() + artifactCost
		}
		return nil
	})
	return size
}

// artifactCost is charged for each version, so that empty files are not free.
const artifactCost = 8 * folder.EntryCost

// claim makes a key's folder the Owner's, with what it holds already.
func (s *DirectoryStore) claim(root *os.Root) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Owner == "" || s.owns(root.Name()) {
		return nil
	}
	err := root.WriteFile(ownerFile, []byte(s.Owner), 0o666)
	s.room.used.Add(s.ownedSize(root.Name()))
	return err
}

// chargedReader counts what is read against a store's limit.
type chargedReader struct {
	io.Reader
	store   *DirectoryStore
	charged int64
}

func (r *chargedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	size := int64(n)
	if r.charged == 0 {
		size += artifactCost
	}
	r.charged += size
	if limit := r.store.Limit; r.store.room.used.Add(size) > limit && limit > 0 {
		return 0, fmt.Errorf("%w: the artifacts would be over their limit of %s: delete some", cellar.ErrTooLarge, bytesize.Format(limit))
	}
	return n, err
}
