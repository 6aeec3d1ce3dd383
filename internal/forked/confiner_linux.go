package forked

import (
	"context"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/linux/cgroup"
)

const (
	// SupervisorProcesses are kept above the limit, so that a full sandbox can still get a new kernel.
	SupervisorProcesses = 8
	supervisorMemory    = 64 << 20
	openFiles           = 4096
)

// A Confiner confines one template, and the sandboxes that are forked from it.
type Confiner interface {
	// Launch says how the template is started.
	Launch() Launch
	// Explain returns the error for a launcher that did not start, or for its step that failed.
	Explain(failure string) error
	// Confine plans one sandbox. What it returns with an error is still cleaned up.
	Confine(ctx context.Context, order Order) (Plan, error)
	// Close is called once the launcher has ended.
	Close()
}

// Launch describes a launcher: the process above a template, which sees all the host's files.
type Launch struct {
	// Module is the guest's, and reads Plan on its standard input. Descriptor 3 leads
	// to [Order.Launcher], 4 takes the requests for forks, and Files follow.
	Module     string
	Plan       any
	Files      []*os.File
	Attributes *syscall.SysProcAttr
	// Kill makes the launcher end, with all that is below it.
	Kill syscall.Signal
	Root *Root
}

// Order asks a [Confiner] for one sandbox.
type Order struct {
	cellar.Request
	// Mounts include a lasting workspace, and the outer ones come first.
	Mounts []cellar.Mount
	// FirstFile is the place that [Plan.Files] start at, among the descriptors that come with the plan.
	FirstFile    int
	MemoryCapped bool
	Launcher     *net.UnixConn
	// Retry returns an error after which the sandbox is tried again, from a new template if this one has died.
	Retry func(reason string) error
}

// Plan is how a template's child confines itself, once it has joined its cgroups.
type Plan struct {
	Steps []Step
	// Files go with the steps, and are closed here.
	Files []*os.File
	// Remove, if set, is called when the supervisor has ended.
	Remove func() error
}

// sandboxPlan is what a template's child reads before anything else.
type sandboxPlan struct {
	Steps      []Step    `json:"steps"`
	Supervisor wire.Plan `json:"supervisor"`
	// CachedImage says that the last descriptor is the file of a [cachedImage].
	CachedImage bool `json:"cached_image"`
}

// Rlimits returns the steps that limit a process's descriptors and, where no cgroup does, its memory.
func (o Order) Rlimits() []Step {
	steps := []Step{Rlimit(unix.RLIMIT_NOFILE, openFiles, openFiles)}
	if !o.MemoryCapped {
		// This counts address space, of which thread stacks and allocators reserve a lot.
		data := 2*o.Spec.Limits.Memory + 2<<30
		steps = append(steps, Rlimit(unix.RLIMIT_DATA, data, data))
	}
	return steps
}

// supervisor returns what the supervisor needs to know once it is confined.
func (o Order) supervisor() wire.Plan {
	return wire.Plan{
		Layer: LayerPath, Mounts: wire.MountPoints(o.Mounts), StartKernel: !o.Spec.FreshInterpreter && !o.Restoring, SharedMemory: true,
		Roots: map[string]string{".": WorkspacePath, "/tmp": "/tmp", HomePath: HomePath}, LastingWorkspace: o.Workspace != "",
	}
}

// cgroupLimits returns the hard caps. The supervisor enforces the memory limit
// itself; above it lie a standby's old pages and the files in tmpfs.
func cgroupLimits(limits cellar.Limits) cgroup.Limits {
	return cgroup.Limits{
		Memory:    2*limits.Memory + limits.Disk + supervisorMemory,
		Processes: limits.Processes + SupervisorProcesses,
		CPUs:      limits.CPUs,
	}
}
