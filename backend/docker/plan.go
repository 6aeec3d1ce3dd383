package docker

import (
	"fmt"

	"github.com/moby/moby/api/types/container"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/python/prefix"
	"github.com/cellar/cellar/internal/spares"
)

// This file is the confinement.

const (
	sandboxUser = 1000
	// supervisorMemory also covers the preloaded modules, which containers do not share.
	supervisorMemory    = 256 << 20
	supervisorProcesses = 8
	// gVisorThreads is the room that gVisor's own threads get in the container's cgroup.
	gVisorThreads = 1024
)

var writablePaths = []string{boot.WorkspacePath, boot.HomePath, boot.OwnPath, "/tmp", "/dev/shm"}

// plan is all that starts a container.
type plan struct {
	bootstrap boot.Bootstrap
	config    container.Config
	host      container.HostConfig
}

func (b *backend) sandboxPlan(environment prepared, shape spares.Shape) plan {
	info := b.engine.info
	cpus := min(shape.CPUs, float64(info.NCPU)) // the engine refuses more
	bootstrap := boot.Bootstrap{Environment: environment.Environment, CPUs: cpus, Fresh: shape.Fresh, Prefixes: []string{prefix.Path}}
	command := bootstrap.Command()
	p := plan{
		bootstrap: bootstrap,
		config: container.Config{
			Image: environment.Image, Entrypoint: command[:1], Cmd: command[1:], WorkingDir: "/", Hostname: "sandbox",
			User:        fmt.Sprintf("%d:%[1]d", sandboxUser),
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
			// When the host goes, standard input ends, then the supervisor, and the engine removes the container.
			OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		},
		host: container.HostConfig{
			AutoRemove: true, Runtime: b.runtime.name,
			NetworkMode: "none", IpcMode: "private", ReadonlyRootfs: true,
			CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"},
			Init:      new(false),                        // the supervisor is PID 1, which on Linux its own processes cannot signal
			LogConfig: container.LogConfig{Type: "none"}, // or every result would be copied to the engine's disk
			Tmpfs:     map[string]string{},
		},
	}
	for _, path := range environment.volumes { // each would be a folder on the engine's disk, with no limit
		p.host.Tmpfs[path] = b.tmpfs("ro", 4096)
	}
	for _, path := range writablePaths {
		p.host.Tmpfs[path] = b.tmpfs("rw", shape.Disk)
	}
	if environment.freeMnt { // the guest puts its link to the workspace there
		p.host.Tmpfs["/mnt"] = b.tmpfs("rw", 4096)
	}

	limits := &p.host.Resources
	if info.MemoryLimit {
		// The supervisor enforces the limit itself; above it lie a standby's old pages, and a full tmpfs for each writable folder.
		limits.Memory = 2*shape.Memory + int64(len(writablePaths))*shape.Disk + supervisorMemory
		if info.SwapLimit {
			limits.MemorySwap = limits.Memory
		}
	}
	if info.CPUCfsQuota {
		limits.NanoCPUs = int64(cpus * 1e9)
	}
	processes := int64(shape.Processes + supervisorProcesses)
	if b.runtime.gVisor {
		// Only here: on the host's kernel, this rlimit would count the processes of all containers together.
		limits.Ulimits = []*container.Ulimit{{Name: "nproc", Soft: int64(shape.Processes), Hard: processes}}
		processes = 8*processes + gVisorThreads
	}
	if info.PidsLimit {
		limits.PidsLimit = &processes
	}
	return p
}

func (b *backend) tmpfs(access string, size int64) string {
	owner := fmt.Sprintf("mode=755,uid=%d,gid=%[1]d", sandboxUser)
	if b.engine.podman { // it spells the owner as U, and by default copies the image's files in
		owner = "mode=755,U,notmpcopyup"
	}
	return fmt.Sprintf("%s,exec,nosuid,nodev,size=%d,%s", access, size, owner)
}

// installerPlan starts a container whose changes become an image. It runs pip and
// no package's code, as root, with no network but the package index.
func (b *backend) installerPlan(environment prepared) plan {
	environment.Preload, environment.Env = []string{}, nil
	limits := cellar.DefaultLimits()
	p := b.sandboxPlan(environment, spares.Shape{Memory: 4 << 30, Disk: 16 << 30, Processes: limits.Processes, CPUs: limits.CPUs})
	p.bootstrap.Prefixes = nil
	p.config.User, p.host.ReadonlyRootfs, p.host.AutoRemove = "0:0", false, false
	p.host.CapAdd = []string{"DAC_OVERRIDE"} // the writable places are the sandbox user's, and / may have mode 555
	if _, listed := b.engine.info.Runtimes["runc"]; listed && !b.engine.podman {
		p.host.Runtime = "runc" // gVisor keeps changes where the engine cannot see them
	}
	return p
}
