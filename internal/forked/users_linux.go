package forked

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
)

const (
	// No distribution hands out ids from here up to 0x7ffe0000.
	spareIDsStart = 0x70000000
	spareIDBlocks = 4000
	idBlockSize   = 1 << 16
	nobody        = 65534
)

// Users decides which host ids sandboxes run as. Under root, each sandbox gets a
// separate id, which is never root's. Under any other user, they all share that user's.
type Users struct {
	// The launcher's maps. They are nil when only this process's ids can be mapped.
	uids, gids []syscall.SysProcIDMap
	// A template has count ids. Its id 0 is the id first in the launcher's namespace.
	First, Count int

	mu    sync.Mutex
	next  int
	taken map[int]bool
}

// FindUsers looks at the ids that this process could give.
func FindUsers() (*Users, error) {
	u := &Users{Count: 1, taken: map[int]bool{}}
	if os.Geteuid() != 0 {
		return u, nil
	}
	uids, hostRoot, err := readIDMap("/proc/self/uid_map")
	gids, _, gidErr := readIDMap("/proc/self/gid_map")
	if err = errors.Join(err, gidErr); err != nil {
		return nil, fmt.Errorf("cannot read this process's id maps: %w; mount /proc", err)
	}
	block := spareIDsStart + rand.IntN(spareIDBlocks)*idBlockSize
	switch {
	case covers(uids, block, idBlockSize) && covers(gids, block, idBlockSize):
		u.uids, u.gids, u.First, u.Count = uids, gids, block, idBlockSize
	case covers(uids, nobody, 1) && covers(gids, nobody, 1):
		u.uids, u.gids, u.First = uids, gids, nobody
	case hostRoot:
		return nil, errors.New("root has no other user id to run sandboxes as: run Cellar as an ordinary user")
	}
	return u, nil
}

// readIDMap returns the ids that exist here, each mapped to itself, and whether 0 is root outside too.
func readIDMap(path string) (extents []syscall.SysProcIDMap, hostRoot bool, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, false, err
	}
	for line := range strings.Lines(string(text)) {
		var inside, outside, size int
		if _, err := fmt.Sscan(line, &inside, &outside, &size); err != nil {
			return nil, false, err
		}
		hostRoot = hostRoot || inside == 0 && outside == 0
		extents = append(extents, syscall.SysProcIDMap{ContainerID: inside, HostID: inside, Size: size})
	}
	return extents, hostRoot, nil
}

func covers(extents []syscall.SysProcIDMap, first, count int) bool {
	return slices.ContainsFunc(extents, func(e syscall.SysProcIDMap) bool { return e.HostID <= first && first+count <= e.HostID+e.Size })
}

// Foreign reports whether sandboxes run as a user other than this process's.
func (u *Users) Foreign() bool { return u.uids != nil }

// Describe is for a back end's notes.
func (u *Users) Describe() string {
	switch {
	case u.Count > 1:
		return "each sandbox has an unprivileged user id of its own"
	case u.Foreign():
		return "sandboxes run as nobody"
	}
	return "sandboxes run under this user's id"
}

// MapLauncher makes the launcher root in its namespace, with the same access to files as this process.
func (u *Users) MapLauncher(attributes *syscall.SysProcAttr) {
	attributes.UidMappings, attributes.GidMappings, attributes.GidMappingsEnableSetgroups = u.uids, u.gids, u.Foreign()
	if !u.Foreign() {
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
}

// Take returns a template's id for a sandbox. Ids are shared only if there are too few.
func (u *Users) Take() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	for range u.Count - 1 {
		u.next = u.next%(u.Count-1) + 1
		if !u.taken[u.next] {
			u.taken[u.next] = true
			return u.next
		}
	}
	return 0
}

// GiveBack frees an id that Take returned.
func (u *Users) GiveBack(id int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.taken, id)
}
