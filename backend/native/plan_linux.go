package native

import (
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/linux/cgroup"
	"github.com/cellar/cellar/internal/linux/seccomp"
)

// This file is the confinement, in order. The guest's native/steps.py carries
// the steps out, and ends the process if any fails.

// step is the name of a method of the guest's Steps, and its arguments.
type step []any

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

func mount(source, target, fsType string, flags int, options string) step {
	return step{"call", "mount", source, target, fsType, flags, options}
}

func mountTmpfs(target, options string) step {
	return mount("tmpfs", target, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}

func mountProc(root string) step {
	return mount("proc", root+"/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

func bind(source, target string) step {
	return mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}

func unshare(flags int) step { return step{"call", "unshare", flags} }

// templatePlan confines a template before it runs any package's code.
func templatePlan(root *rootFS, staging string, users *users, key templateKey) map[string]any {
	// The root is built in the launcher's user namespace. Entering another then
	// locks its mounts: nothing below can make them writable or look under them.
	build := slices.Concat(
		[]step{unshare(unix.CLONE_NEWNS), mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")},
		root.steps(staging, true),
		[]step{root.layerStep(staging), mountProc(staging), {"restrict", staging, readOnly, false}, {"pivot", staging}},
	)
	if users.foreign() {
		build = append(build, step{"drop_groups"})
	}
	return map[string]any{
		// The launcher keeps seeing the host's mounts, and sees its own children in /proc.
		"launcher": []step{mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""), mountProc("")},
		"root":     append(build, unshare(unix.CLONE_NEWUSER)),
		"id_map":   fmt.Sprintf("0 %d %d", users.first, users.count),
		"namespaces": []step{
			{"become", 0},
			{"new_keyring"},
			unshare(unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS),
		},
		"template": []step{
			mountProc(""),
			mountTmpfs("/tmp", "size=256m"),
			mountTmpfs(homePath, "size=256m"),
			mountTmpfs("/dev/shm", "size=16m"),
			{"call", "sethostname", "sandbox", len("sandbox")},
			{"rlimit", unix.RLIMIT_CORE, 1, 1}, // 1, unlike 0, also stops dumps to a host's crash handler
			{"seccomp", templateFilter()},
		},
		"layer":   layerPath,
		"env":     root.variables(key.threads),
		"preload": key.environment.Preload,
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
		steps = append(steps, step{"join_cgroup", i})
	}
	steps = append(steps,
		unshare(unix.CLONE_NEWNS|unix.CLONE_NEWNET|unix.CLONE_NEWIPC|unix.CLONE_NEWUTS|unix.CLONE_NEWCGROUP),
		step{"loopback"},
		step{"become", l.user},
	)
	steps = append(steps, l.fileSystem()...)
	// The namespaces above belong to the template's user namespace, so even
	// capabilities in this one would give no power over them.
	steps = append(steps, step{"own_user_namespace", sandboxUser})
	// Only now, or the limit on processes would also bind all sandboxes together.
	steps = append(steps, l.rlimits()...)
	steps = append(steps, step{"new_session"}, step{"drop_capabilities"}, step{"seccomp", sandboxFilter()})
	if slices.ContainsFunc(l.mounts, func(m cellar.Mount) bool { return !m.ReadOnly }) {
		steps = append(steps, step{"seccomp", noSetIDFilter()})
	}
	return append(steps, step{"close_descriptors"})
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
		steps = append(steps, step{"mkdir", folder}, mount(folder, at+place, "", unix.MS_BIND, ""))
	}
	steps = append(steps,
		l.root.layerStep(at),
		mount("devpts", at+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,max=32"),
		mountProc(at),
		step{"hold_proc", at + "/proc"},
		bind(at+"/proc/sys", at+"/proc/sys"),
		step{"restrict", at + "/proc/sys", readOnly, true},
	)
	for _, hidden := range l.root.hidden {
		cover := "/dev/null"
		if hidden.isDir {
			cover = emptyPath
		}
		steps = append(steps, mount(cover, at+hidden.inside, "", unix.MS_BIND, ""))
	}
	for i, m := range l.mounts {
		steps = append(steps, step{"attach", l.cgroupFiles + i, at + m.Guest})
	}
	if at != "" {
		steps = append(steps, step{"restrict", at, readOnly, false}, step{"pivot", at})
	}
	return steps
}

func (l sandboxLayout) rlimits() []step {
	steps := []step{
		{"rlimit", unix.RLIMIT_NPROC, l.limits.Processes, l.limits.Processes + supervisorProcesses},
		{"rlimit", unix.RLIMIT_NOFILE, openFiles, openFiles},
	}
	if !l.memoryCapped {
		// This counts address space, of which thread stacks and allocators reserve a lot.
		data := 2*l.limits.Memory + 2<<30
		steps = append(steps, step{"rlimit", unix.RLIMIT_DATA, data, data})
	}
	if l.lasting {
		steps = append(steps, step{"rlimit", unix.RLIMIT_FSIZE, l.limits.Disk, l.limits.Disk})
	}
	return steps
}

// supervisor returns what the supervisor needs to know once it is confined.
func (l sandboxLayout) supervisor(fresh bool) map[string]any {
	mounts := make([]string, len(l.mounts))
	for i, m := range l.mounts {
		mounts[i] = m.Guest
	}
	return map[string]any{
		"layer": layerPath, "mounts": mounts, "start_kernel": !fresh,
		"roots": map[string]string{".": workspacePath, "/tmp": "/tmp", homePath: homePath},
	}
}
