package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// baseVariable names a delegated cgroup directory to use instead of the process's own.
const baseVariable = "CELLAR_CGROUP"

var errClosed = errors.New("cgroup: already closed")

// Controllers says which limits a Tree enforces.
type Controllers struct {
	Version                int // 1 or 2, or 0 when there are no usable cgroups
	Memory, Processes, CPU bool
	Reason                 string // why something is missing and how to fix it, on one line
}

// A Tree makes Groups. It holds one descriptor for each hierarchy, and its Groups hold none.
// Trees and Groups are safe for concurrent use.
type Tree struct {
	version int
	reason  string
	cores   int
	parents []*parent
	// The parent that has each controller, or nil. On v2 they are all the same.
	memory, pids, cpu, cpuTime *parent

	lastGroup atomic.Uint64
	mu        sync.RWMutex // held for reading while a parent's descriptor is in use
	closed    bool

	tenantsMu, capping sync.Mutex // the second guards the tenants' caps
	tenants            map[string]*tenant
}

// Open makes a parent for this process's Groups, and clears away those of dead processes. It never
// fails: limits that it cannot enforce are missing from Controllers, and Groups ignore them.
//
// Call it before starting any child process. On v2 the process must be alone in its cgroup, and
// is moved to a leaf below it for the rest of its life.
func Open() *Tree {
	t := &Tree{cores: onlineCores()}
	if err := t.attach(); err != nil {
		t.reason = err.Error()
	} else if t.memory != nil && !t.limitsSwap() && swapIsOn() {
		t.reason = "the kernel does not count swap, so a sandbox may swap beyond its memory limit; boot with swapaccount=1"
	}
	if t.pids != nil {
		if err := leaveProcesses(t.pids); err != nil {
			t.pids, t.reason = nil, err.Error()
		}
	}
	if t.memory == nil && t.pids == nil && t.cpu == nil {
		_ = removeParents(t.parents, closeWait)
		return &Tree{reason: t.reason}
	}
	return t
}

// attach takes the controllers it can get. Its error explains those it could not.
func (t *Tree) attach() error {
	mountinfo, mountErr := os.ReadFile("/proc/self/mountinfo")
	membership, memberErr := os.ReadFile("/proc/self/cgroup")
	if mountErr != nil || memberErr != nil {
		return errors.New("cannot read /proc/self/cgroup; mount /proc, on a kernel that has cgroups")
	}
	mounts := parseMounts(string(mountinfo), string(membership))

	if named := os.Getenv(baseVariable); named != "" {
		return t.attachNamed(mounts, named)
	}
	// A hybrid system mounts v2 as well, but a controller serves only one version.
	unified := slices.IndexFunc(mounts, func(m mount) bool { return m.version == 2 })
	switch {
	case slices.ContainsFunc(mounts, func(m mount) bool { return len(m.v1Controllers()) > 0 }):
		return t.attachV1(mounts, func(m mount) string { return m.own })
	case unified >= 0:
		return t.attachOwnV2(mounts[unified])
	}
	return errors.New("no mounted cgroup file system shows this process; mount cgroup2 on /sys/fs/cgroup")
}

func (t *Tree) attachNamed(mounts []mount, named string) error {
	base, err := filepath.EvalSymlinks(named)
	if err == nil && anywhere.has(base+"/cgroup.procs") {
		for _, m := range mounts {
			relative, inside := below(m.point, base)
			switch {
			case inside && m.version == 2:
				return t.attachV2(m, base)
			case inside:
				return t.attachV1(mounts, func(m mount) string { return filepath.Join(m.point, relative) })
			}
		}
	}
	return fmt.Errorf("%s=%q is not a cgroup directory; give a full path below /sys/fs/cgroup, or unset it", baseVariable, named)
}

// Controllers reports what the Tree enforces.
func (t *Tree) Controllers() Controllers {
	return Controllers{Version: t.version, Memory: t.memory != nil, Processes: t.pids != nil, CPU: t.cpu != nil, Reason: t.reason}
}

// missing names the controllers that the Tree lacks, for a message.
func (t *Tree) missing() string {
	var names []string
	for name, p := range map[string]*parent{"cpu": t.cpu, "memory": t.memory, "pids": t.pids} {
		if p == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// Close kills the processes of all Groups that are still open, and removes them and their parent.
func (t *Tree) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil
	}
	t.closed = true
	return removeParents(t.parents, closeWait)
}

// onlineCores is an upper bound on the machine's cores, or 0 if unknown. runtime.NumCPU would not
// do: it follows this process's affinity, which a sandbox can widen.
func onlineCores() int {
	list := strings.Join(anywhere.words("/sys/devices/system/cpu/online"), "")
	highest, err := strconv.Atoi(list[strings.LastIndexAny(list, ",-")+1:])
	if err != nil {
		return 0
	}
	return highest + 1
}

func swapIsOn() bool { return anywhere.number("/proc/meminfo", "SwapTotal:") > 0 }
