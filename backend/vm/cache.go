package vm

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

const (
	unusedLife = 14 * 24 * time.Hour
	draftLife  = 24 * time.Hour // only a process that was killed leaves one
)

// cache keeps pulled images, disks and saved machines, each in a folder named after all that it was made from.
type cache struct {
	folder string
	turns  sync.Map // by name, a channel that whoever makes the entry fills
}

// ensure returns an entry's folder. If there is none, build fills a draft, which then becomes it.
func (c *cache) ensure(ctx context.Context, kind string, inputs any, build func(draft string) error) (string, error) {
	encoded, _ := json.Marshal(inputs) // text and numbers
	path := filepath.Join(c.folder, fmt.Sprintf("%s-%.16x", kind, sha256.Sum256(encoded)))
	turn, _ := c.turns.LoadOrStore(path, make(chan struct{}, 1))
	select {
	case turn.(chan struct{}) <- struct{}{}:
		defer func() { <-turn.(chan struct{}) }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if markUsed(path) == nil {
		return path, nil
	}
	draft, err := os.MkdirTemp(c.folder, "draft-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := build(draft); err != nil {
		return "", err
	}
	if err := flush(draft); err != nil {
		return "", fmt.Errorf("cannot write to the cache: %w; free some of that disk, or set CELLAR_CACHE_DIR", err)
	}
	if err := os.Rename(draft, path); err != nil && markUsed(path) != nil { // otherwise another process was first
		return "", err
	}
	return path, nil
}

func markUsed(folder string) error { return os.Chtimes(folder, time.Time{}, time.Now()) }

// flush keeps a power cut from leaving an entry that looks whole.
func flush(folder string) error {
	return filepath.WalkDir(folder, func(path string, entry os.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		return file.Sync()
	})
}

// sweep removes what has not been used for long. Machines that are running keep their files open.
func (c *cache) sweep() {
	entries, _ := os.ReadDir(c.folder)
	for _, entry := range entries {
		life := unusedLife
		if strings.HasPrefix(entry.Name(), "draft-") {
			life = draftLife
		}
		if info, err := entry.Info(); err == nil && entry.Name() != fetchedKernel && time.Since(info.ModTime()) > life {
			// Under another name, so that no process finds half of an entry.
			doomed := filepath.Join(c.folder, "draft-"+strings.TrimPrefix(entry.Name(), "draft-"))
			_ = os.Rename(filepath.Join(c.folder, entry.Name()), doomed)
			_ = os.RemoveAll(doomed)
		}
	}
}
