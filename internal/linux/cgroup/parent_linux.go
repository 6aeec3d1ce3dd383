package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"time"

	"golang.org/x/sys/unix"
)

// sweepWait bounds how long Open waits, in each hierarchy, for a dead process's sandboxes to exit.
// What outlasts it is left for the next Open.
const sweepWait = time.Second

// parentName is strict, so that a sweep never takes an operator's "cellar-production".
var parentName = regexp.MustCompile(`^cellar-[0-9a-f]{16}$`)

// A parent is a Tree's cgroup in one hierarchy. The lock on its directory marks it as in use. Unlike
// a pid, that means the same in every PID namespace, and ends exactly when its holder does.
type parent struct {
	path string
	dir  dir
}

// newParent sweeps base and makes a parent in it.
func newParent(base string) (*parent, error) {
	sweep(base)
	const attempts = 100
	for range attempts {
		var id [8]byte
		_, _ = rand.Read(id[:]) // it cannot fail
		path := filepath.Join(base, fmt.Sprintf("cellar-%x", id))
		if err := anywhere.mkdir(path); err != nil {
			return nil, err
		}
		p, err := lockParent(path)
		if err == nil {
			return p, nil
		}
		// Until it is locked, another process's sweep can take it.
		if !errors.Is(err, unix.EWOULDBLOCK) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			_ = anywhere.rmdir(path)
			return nil, err
		}
	}
	return nil, fmt.Errorf("another process keeps removing new cgroups in %s", base)
}

func lockParent(path string) (*parent, error) {
	fd, err := anywhere.open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil && !dir(fd).has("cgroup.procs") {
		err = fs.ErrNotExist // the lock's last holder removed it
	}
	if err != nil {
		dir(fd).close()
		return nil, pathError("lock", path, err)
	}
	return &parent{path, dir(fd)}, nil
}

// sweep removes the parents in base that nobody holds.
func sweep(base string) {
	var abandoned []*parent
	for _, name := range anywhere.children(base) {
		path := filepath.Join(base, name)
		if !parentName.MatchString(name) || !anywhere.mayWrite(path) {
			continue
		}
		if p, err := lockParent(path); err == nil {
			abandoned = append(abandoned, p)
		}
	}
	_ = removeParents(abandoned, sweepWait)
}

// removeParents lets go of the parents even if it cannot remove them, so that a sweep can.
func removeParents(parents []*parent, wait time.Duration) error {
	err := remove(parents, "", wait)
	for _, p := range parents {
		p.dir.close()
	}
	return err
}
