package landlock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar/internal/disk/folder"
)

// exitTimeout bounds the wait for a sandbox's processes to go.
const exitTimeout = 20 * time.Second

// lockedFolder is in use for as long as any process has a copy of its lock.
type lockedFolder struct {
	path string
	lock *os.File
}

func lock(path string, how int) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func newLockedFolder(parent string) (*lockedFolder, error) {
	path, err := os.MkdirTemp(parent, "")
	if err == nil {
		var held *os.File
		if held, err = lock(path, unix.LOCK_EX); err == nil {
			return &lockedFolder{path, held}, nil
		}
		_ = os.Remove(path)
	}
	return nil, fmt.Errorf("cannot make a folder for a sandbox: %w; free some space, or set CELLAR_CACHE_DIR", err)
}

// newTemplateFolder keeps [removeAbandoned] away from a folder that has no lock yet.
func newTemplateFolder(store string) (*lockedFolder, error) {
	guard, err := lock(store, unix.LOCK_SH)
	if err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w; set CELLAR_CACHE_DIR to a local folder", store, err)
	}
	defer func() { _ = guard.Close() }()
	return newLockedFolder(store)
}

func (f *lockedFolder) removeOnceFree() error {
	started := time.Now()
	for {
		held, err := lock(f.path, unix.LOCK_EX|unix.LOCK_NB)
		_ = held.Close()
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Since(started) > exitTimeout {
			return folder.Remove(f.path)
		}
		time.Sleep(time.Millisecond + time.Since(started)/4)
	}
}

// removeAbandoned removes what was left when a machine or a container was stopped.
func removeAbandoned(store string) {
	guard, err := lock(store, unix.LOCK_EX|unix.LOCK_NB)
	if err != nil {
		return // the next start will
	}
	names, _ := guard.Readdirnames(0)
	_ = guard.Close()
	for _, name := range names {
		path := filepath.Join(store, name)
		if held, err := lock(path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = folder.Remove(path)
			_ = held.Close()
		}
	}
}
