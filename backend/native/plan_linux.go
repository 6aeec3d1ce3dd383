package native

import (
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/linux/cgroup"
	"github.com/cellar/cellar/internal/linux/seccomp"
)

// This file is the confinement, in order. The guest's native/steps.py carries
// the steps out, and ends the process if any fails.

const (
	readOnly = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID
	// supervisorProcesses are kept above the limit, so that a full sandbox can still get a new kernel.
	supervisorProcesses = 8
	supervisorMemory    = 64 << 20
	openFiles           = 4096
)

var (
	templateFilter = hexOnce(seccomp.Template)
	sandboxFilter  = hexOnce(seccomp.Sandbox)
	noSetIDFilter  = hexOnce(seccomp.NoSetID)
)

func hexOnce(program func() []byte) func() string {
	return sync.OnceValue(func() string { return hex.EncodeToString(program()) })
}

// launch is what the guest's native/launcher.py reads. Its lists of steps run in this order.
type launch struct {
	Launcher []step `json:"launcher"`
	Root     []step `json:"root"`
	// IDMap is written by the launcher, for the user namespace that Root ends in.
	IDMap      string `json:"id_map"`
	Namespaces []step `json:"namespaces"`
	Template   []step `json:"template"`

	Layer   string            `json:"layer"`
	Env     map[string]string `json:"env"`
	Preload []string          `json:"preload"`
}

// sandboxPlan is what a template's child reads before anything else.
type sandboxPlan struct {
	Steps      []step    `json:"steps"`
	Supervisor wire.Plan `json:"supervisor"`
}

// templatePlan confines a template before it runs any package's code.
func templatePlan(root *rootFS, staging string, users *users, key templateKey) launch {
	// The root is built in the launcher's user namespace. Entering another then
	// locks its mounts: nothing below can make them writable or look under them.
	build := slices.Concat(
		[]step{unshare(unix.CLONE_NEWNS), mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")},
		root.steps(staging, true),
		[]step{root.layerStep(staging), mountProc(staging), restrict(staging, readOnly), pivot(staging)},
	)
	if users.foreign() {
		build = append(build, dropGroups())
	}
	return launch{
		// The launcher keeps seeing the host's mounts, and sees its own children in /proc.
		Launcher: []step{mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""), mountProc("")},
		Root:     append(build, unshare(unix.CLONE_NEWUSER)),
		IDMap:    fmt.Sprintf("0 %d %d", users.first, users.count),
		Namespaces: []step{
			become(0),
			newKeyring(),
			unshare(unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS),
		},
		Template: []step{
			mountProc(""),
			mountTmpfs("/tmp", "size=256m"),
			mountTmpfs(homePath, "size=256m"),
			mountTmpfs("/dev/shm", "size=16m"),
			setHostname("sandbox"),
			rlimit(unix.RLIMIT_CORE, 1, 1), // 1, unlike 0, also stops dumps to a host's crash handler
			filterCalls(templateFilter()),
		},
		Layer:   layerPath,
		Env:     root.variables(key.threads),
		Preload: key.environment.Preload,
	}
}

// cgroupLimits returns the hard caps. The supervisor enforces the memory limit
// itself; above it lie a standby's old pages and the files in tmpfs.
func cgroupLimits(limits cellar.Limits) cgroup.Limits {
	return cgroup.Limits{
		Memory:    2*limits.Memory + limits.Disk + supervisorMemory,
		Processes: limits.Processes + supervisorProcesses,
		CPUs:      limits.CPUs,
	}
}

// sandboxLayout is what the plan of one sandbox depends on.
type sandboxLayout struct {
	root   *rootFS
	limits cellar.Limits
	user   int
	// The child gets the cgroup's files and then one descriptor for each mount.
	cgroupFiles  int
	mounts       []cellar.Mount
	memoryCapped bool
	lasting      bool
}

// steps confines a template's child, which was born PID 1 of a new PID namespace.
func (l sandboxLayout) steps() []step {
	var steps []step
	// First, so that all that follows is charged to the sandbox.
	for i := range l.cgroupFiles {
		steps = append(steps, joinCgroup(i))
	}
	steps = append(steps,
		unshare(unix.CLONE_NEWNS|unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS|unix.CLONE_NEWCGROUP),
		startLoopback(),
		become(l.user),
	)
	steps = append(steps, l.fileSystem()...)
	// The namespaces above belong to the template's user namespace, so even
	// capabilities in this one would give no power over them.
	steps = append(steps, ownUserNamespace(sandboxUser))
	// Only now, or the limit on processes would also bind all sandboxes together.
	steps = append(steps, l.rlimits()...)
	steps = append(steps, newSession(), dropCapabilities(), filterCalls(sandboxFilter()))
	if slices.ContainsFunc(l.mounts, func(m cellar.Mount) bool { return !m.ReadOnly }) {
		steps = append(steps, filterCalls(noSetIDFilter()))
	}
	return append(steps, closeDescriptors())
}

func (l sandboxLayout) fileSystem() []step {
	// The template's root serves as it is, unless a mount needs a new place in it.
	var steps []step
	at := ""
	if slices.ContainsFunc(l.mounts, func(m cellar.Mount) bool { return !inScratch(m.Guest) }) {
		at = stagingPath
		steps = l.root.steps(at, false)
	}

	// One tmpfs holds every writable place, so one size bounds them all.
	inodes := max(l.limits.Disk/4096, 16384)
	steps = append(steps, mountTmpfs(at+"/tmp", fmt.Sprintf("mode=700,size=%d,nr_inodes=%d", l.limits.Disk, inodes)))
	for _, place := range scratchPaths {
		folder := at + "/tmp/" + path.Base(place)
		steps = append(steps, mkdir(folder), mount(folder, at+place, "", unix.MS_BIND, ""))
	}
	steps = append(steps,
		l.root.layerStep(at),
		mount("devpts", at+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,max=32"),
		mountProc(at),
		holdProc(at+"/proc"),
		bind(at+"/proc/sys", at+"/proc/sys"),
		restrictAll(at+"/proc/sys", readOnly),
	)
	for _, hidden := range l.root.hidden {
		cover := "/dev/null"
		if hidden.isDir {
			cover = emptyPath
		}
		steps = append(steps, mount(cover, at+hidden.inside, "", unix.MS_BIND, ""))
	}
	for i, m := range l.mounts {
		steps = append(steps, attachTree(l.cgroupFiles+i, at+m.Guest))
	}
	if at != "" {
		steps = append(steps, restrict(at, readOnly), pivot(at))
	}
	return steps
}

func (l sandboxLayout) rlimits() []step {
	steps := []step{
		rlimit(unix.RLIMIT_NPROC, int64(l.limits.Processes), int64(l.limits.Processes+supervisorProcesses)),
		rlimit(unix.RLIMIT_NOFILE, openFiles, openFiles),
	}
	if !l.memoryCapped {
		// This counts address space, of which thread stacks and allocators reserve a lot.
		data := 2*l.limits.Memory + 2<<30
		steps = append(steps, rlimit(unix.RLIMIT_DATA, data, data))
	}
	if l.lasting {
		steps = append(steps, rlimit(unix.RLIMIT_FSIZE, l.limits.Disk, l.limits.Disk))
	}
	return steps
}

// supervisor returns what the supervisor needs to know once it is confined.
func (l sandboxLayout) supervisor(fresh bool) wire.Plan {
	return wire.Plan{
		Layer: layerPath, Mounts: wire.MountPoints(l.mounts), StartKernel: !fresh, SharedMemory: true,
		Roots: map[string]string{".": workspacePath, "/tmp": "/tmp", homePath: homePath},
	}
}
