package native

import (
	"fmt"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/linux/seccomp"
)

// This file is the confinement, in order. The guest's native/steps.py carries
// the steps out, and ends the process if any fails.

const readOnly = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID

var (
	templateFilter = sync.OnceValue(seccomp.Template)
	noSetIDFilter  = sync.OnceValue(seccomp.NoSetID)
)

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

// templatePlan confines a template before it runs any package's code.
func templatePlan(root *rootFS, staging string, users *forked.Users, key forked.Key) launch {
	// The root is built in the launcher's user namespace. Entering another then
	// locks its mounts: nothing below can make them writable or look under them.
	build := slices.Concat(
		[]step{unshare(unix.CLONE_NEWNS), mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")},
		root.steps(staging, true, nil),
		[]step{root.LayerStep(staging + forked.LayerPath), mountProc(staging), restrict(staging, readOnly), pivot(staging)},
	)
	if users.Foreign() {
		build = append(build, dropGroups())
	}
	return launch{
		// The launcher keeps seeing the host's mounts, and sees its own children in /proc.
		Launcher: []step{mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""), mountProc("")},
		Root:     append(build, unshare(unix.CLONE_NEWUSER)),
		IDMap:    fmt.Sprintf("0 %d %d", users.First, users.Count),
		Namespaces: []step{
			become(0),
			forked.NewKeyring(),
			unshare(unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS),
		},
		Template: []step{
			mountProc(""),
			mountTmpfs("/tmp", "size=256m"),
			mountTmpfs(forked.HomePath, "size=256m"),
			mountTmpfs("/dev/shm", "size=16m"),
			setHostname("sandbox"),
			forked.Rlimit(unix.RLIMIT_CORE, 1, 1), // 1, unlike 0, also stops dumps to a host's crash handler
			forked.FilterCalls(templateFilter()),
		},
		Layer:   forked.LayerPath,
		Env:     root.Variables(key.Threads),
		Preload: key.Environment.Preload,
	}
}

// sandboxLayout is what the plan of one sandbox depends on.
type sandboxLayout struct {
	forked.Order
	root *rootFS
	user int
}

// steps confines a template's child, which was born PID 1 of a new PID namespace.
func (l sandboxLayout) steps() []step {
	steps := []step{
		unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP),
		startLoopback(),
		become(l.user),
	}
	steps = append(steps, l.fileSystem()...)
	// The namespaces above belong to the template's user namespace, so even
	// capabilities in this one would give no power over them.
	steps = append(steps, ownUserNamespace(sandboxUser))
	// Only now, or the limit on processes would also bind all sandboxes together.
	steps = append(steps, l.rlimits()...)
	steps = append(steps, forked.NewSession(), dropCapabilities())
	steps = append(steps, forked.Allowlist()...)
	if slices.ContainsFunc(l.Mounts, func(m cellar.Mount) bool { return !m.ReadOnly }) {
		steps = append(steps, forked.FilterCalls(noSetIDFilter()))
	}
	return append(steps, forked.CloseDescriptors())
}

func (l sandboxLayout) fileSystem() []step {
	// The template's root serves as it is, unless a mount needs a new place in it.
	var steps []step
	at := ""
	if slices.ContainsFunc(l.Mounts, func(m cellar.Mount) bool { return !forked.InScratch(m.Guest) }) {
		at = stagingPath
		steps = l.root.steps(at, false, l.Mounts)
	}

	// One tmpfs holds every writable place, so one size bounds them all.
	inodes := max(l.Spec.Limits.Disk/4096, 16384)
	steps = append(steps, mountTmpfs(at+"/tmp", fmt.Sprintf("mode=700,size=%d,nr_inodes=%d", l.Spec.Limits.Disk, inodes)))
	for _, place := range forked.ScratchPaths {
		folder := at + "/tmp/" + path.Base(place)
		steps = append(steps, mkdir(folder), mount(folder, at+place, "", unix.MS_BIND, ""))
	}
	steps = append(steps,
		l.root.LayerStep(at+forked.LayerPath),
		mount("devpts", at+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,max=32"),
		mountProc(at),
		holdProc(at+"/proc"),
		bind(at+"/proc/sys", at+"/proc/sys"),
		restrictAll(at+"/proc/sys", readOnly),
	)
	for _, hidden := range l.root.hidden {
		cover := "/dev/null"
		if hidden.IsDir {
			cover = emptyPath
		}
		steps = append(steps, mount(cover, at+hidden.Inside, "", unix.MS_BIND, ""))
	}
	for i, m := range l.Mounts {
		steps = append(steps, attachTree(l.FirstFile+i, at+m.Guest))
	}
	if at != "" {
		steps = append(steps, restrict(at, readOnly), pivot(at))
	}
	return steps
}

func (l sandboxLayout) rlimits() []step {
	processes := int64(l.Spec.Limits.Processes)
	steps := append(l.Rlimits(), forked.Rlimit(unix.RLIMIT_NPROC, processes, processes+forked.SupervisorProcesses))
	if l.Workspace != "" {
		steps = append(steps, forked.Rlimit(unix.RLIMIT_FSIZE, l.Spec.Limits.Disk, l.Spec.Limits.Disk))
	}
	return steps
}
