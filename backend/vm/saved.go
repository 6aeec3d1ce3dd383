package vm

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/python/prefix"
)

// The files of a saved machine.
const (
	memoryName    = "memory"
	stateName     = "state"
	initramfsName = "initramfs"
	greetingName  = "greeting"
	// A copy must be given a kernel, which QEMU keeps in its own memory and never uses. The start of one will do.
	headerName = "kernel-header"
	headerSize = 128 << 10
)

// A machine that has not reached init.py by then never will: KVM may open, and still be unable to run a kernel.
var hardwareBootTimeout = 20 * time.Second

const (
	emulatedBootTimeout = 5 * time.Minute
	importTimeout       = 15 * time.Minute

	// systemMemory is for the kernel, the supervisor and the preloaded modules.
	systemMemory = 768 << 20
	// Memory comes in steps, so that sandboxes with like limits share a saved machine. Only pages that are used cost anything.
	memoryStep          = 2 << 30
	supervisorProcesses = 8
)

// plan is all that starts a sandbox. Its exported fields are what its saved machine is made from.
type plan struct {
	Folder     string // of the disk
	Kernel     kernel
	Variables  []string
	Bootstrap  boot.Bootstrap
	Memory     int64
	Processors int
	Tenant     string

	limits limits
}

func (b *backend) planFor(e *environment, s shape) plan {
	// As on the native back end, a standby's old pages and the files lie above the memory limit.
	hardCap := 2*s.Memory + s.Disk + 64<<20
	p := plan{
		Folder: e.folder, Kernel: e.kernel, Variables: e.variables, Tenant: s.tenant, Processors: 1,
		Memory: (hardCap + hardCap/32 + systemMemory + memoryStep - 1) / memoryStep * memoryStep, // the kernel keeps a record of each page
		limits: limits{Memory: hardCap, Disk: s.Disk, Processes: s.Processes + supervisorProcesses, CPUs: s.CPUs},
	}
	if b.qemu.Accelerator != emulation {
		p.Processors = min(int(math.Ceil(s.CPUs)), runtime.NumCPU())
	}
	// No kernel is started before the save, so each copy forks its own, which seeds its generators anew.
	p.Bootstrap = boot.Bootstrap{Environment: e.Environment, CPUs: float64(p.Processors), Prefixes: []string{prefix.Path}, Fresh: true}
	return p
}

// thisHost keeps a cache that is shared or moved from giving a machine to other processors.
var thisHost = sync.OnceValue(func() string {
	name, _ := os.Hostname()
	info, _ := os.ReadFile("/proc/cpuinfo")
	_, features, _ := strings.Cut(string(info), "\nflags")
	features, _, _ = strings.Cut(features, "\n")
	return name + features
})

// savedMachine returns the folder of a machine that has booted and done its imports.
func (b *backend) savedMachine(ctx context.Context, p plan) (string, error) {
	if err := markUsed(p.Folder); err != nil {
		return "", fmt.Errorf("the disk has left the cache (%w): start Cellar again", err)
	}
	command, _ := b.qemu.command(p, "", false)
	inputs := []any{p, b.qemu, command.Args, p.Bootstrap.Command(), thisHost(), guest.Version(), initCode}
	return b.cache.ensure(ctx, "machine", inputs, func(draft string) error {
		_, _ = fmt.Fprintln(b.progress, "Booting a machine, which later sandboxes start from")
		err := b.bootAndSave(ctx, p, draft)
		return cmp.Or(ctx.Err(), err)
	})
}

func (b *backend) bootAndSave(ctx context.Context, p plan, folder string) error {
	python := cmp.Or(p.Bootstrap.Environment.Python, "python3")
	archive, err := initramfs(p.Kernel, pythonPaths(python, p.Variables), p.Variables)
	if err != nil {
		return err
	}
	memory := filepath.Join(folder, memoryName)
	if err := errors.Join(os.WriteFile(filepath.Join(folder, initramfsName), archive, 0o600), os.WriteFile(memory, nil, 0o600), os.Truncate(memory, p.Memory)); err != nil {
		return err
	}
	m, err := b.launch(p, folder, true)
	if err != nil {
		return err
	}
	defer func() {
		m.kill()
		<-m.ended
	}()
	if err := b.awaitBoot(ctx, m, python); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, m.kill)()
	greeting, err := m.startGuest(ctx, p.Bootstrap)
	if ctx.Err() != nil {
		return fmt.Errorf("the machine had not done its imports after %v: check what is preloaded", importTimeout)
	} else if err != nil {
		return p.Bootstrap.Explain(m.lastWords())
	}
	state, err := os.Create(filepath.Join(folder, stateName))
	if err != nil {
		return err
	}
	if err := errors.Join(m.monitor.save(state), state.Close()); err != nil {
		return fmt.Errorf("cannot save the machine (%w): %s", err, m.lastWords())
	}
	kernel, err := os.ReadFile(p.Kernel.Path)
	return errors.Join(err, os.WriteFile(filepath.Join(folder, headerName), kernel[:min(len(kernel), headerSize)], 0o600),
		os.WriteFile(filepath.Join(folder, greetingName), greeting, 0o600))
}

// awaitBoot is the only test of an accelerator that tells anything.
func (b *backend) awaitBoot(ctx context.Context, m *machine, python string) error {
	const kernelFix = "check that the kernel has virtio_mmio, virtio_blk, virtio_console and ext4, built in or as modules beside it"
	timeout, fix := hardwareBootTimeout, "this machine's virtualization may not work, as often inside another virtual machine; "+emulationFix
	if b.qemu.Accelerator == emulation {
		timeout, fix = emulatedBootTimeout, kernelFix
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if m.awaitInit(limited) == nil {
		return nil
	}
	switch said := m.lastWords(); {
	case limited.Err() != nil:
		return fmt.Errorf("%w: a machine did not boot under %s within %v: %s", cellar.ErrUnsupported, b.qemu.Accelerator, timeout, fix)
	case said == noPython:
		return fmt.Errorf("%w: the machine could not start %s: use an image with CPython 3.10 or later, or give its path with Environment.Python; if it has one, %s",
			cellar.ErrInvalid, python, kernelFix)
	default:
		return fmt.Errorf("a machine did not boot under %s (%s): %s", b.qemu.Accelerator, said, fix)
	}
}

// startGuest returns the supervisor's greeting, which it will not repeat for a copy.
func (m *machine) startGuest(ctx context.Context, bootstrap boot.Bootstrap) ([]byte, error) {
	if err := m.wake(ctx, object{"start": bootstrap.Command()[1:]}); err != nil {
		return nil, err
	}
	bootstrap.Send(m.guest)
	var greeting bytes.Buffer
	_, err := wire.Read(bufio.NewReader(io.TeeReader(m.guest, &greeting)), 1<<20)
	return greeting.Bytes(), err
}
