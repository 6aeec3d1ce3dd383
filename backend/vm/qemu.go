package vm

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
)

const emulation = "tcg"

// qemu is the program that runs machines.
type qemu struct {
	Path, Version, Accelerator string
	major, minor               int
	confinement                confinement
}

func findQEMU(ctx context.Context, accelerator string) (*qemu, error) {
	name := map[string]string{"amd64": "qemu-system-x86_64", "arm64": "qemu-system-aarch64"}[runtime.GOARCH]
	hardware := map[string]string{"linux": "kvm", "darwin": "hvf"}[runtime.GOOS]
	if name == "" || hardware == "" {
		return nil, fmt.Errorf("%w: the vm back end needs Linux or macOS, on amd64 or arm64: use the docker back end", cellar.ErrUnsupported)
	}
	q := &qemu{Accelerator: cmp.Or(accelerator, hardware)}
	if q.Accelerator != hardware && q.Accelerator != emulation {
		return nil, fmt.Errorf("%w: there is no accelerator %.20q here: give vm.Config.Accelerator %s, or %s for emulation", cellar.ErrInvalid, accelerator, hardware, emulation)
	}
	found, err := exec.LookPath(name)
	if err == nil {
		q.Path, err = filepath.EvalSymlinks(found)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: there is no %s on PATH: install QEMU, as with `apt-get install qemu-system-x86` or `brew install qemu`", cellar.ErrUnsupported, name)
	}
	if q.Accelerator == "kvm" {
		device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
		if err != nil {
			return nil, fmt.Errorf("%w: cannot use KVM (%w): join the kvm group or turn virtualization on; %s", cellar.ErrUnsupported, err, emulationFix)
		}
		_ = device.Close()
	}
	return q, q.probe(ctx)
}

const emulationFix = "for trials, vm.Config.Accelerator " + emulation + " emulates a machine, which is slow and no security boundary"

// probe reads the version, in the strictest confinement that this machine allows.
func (q *qemu) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	q.confinement = findConfinement(ctx, q.Path)
	var printed strings.Builder
	var log boot.Log
	command := exec.CommandContext(ctx, q.Path, "--version")
	command.Stdout, command.Stderr = &printed, &log
	ended, err := q.confinement.start(command, nil)
	if err == nil {
		err = <-ended
	}
	if err != nil {
		return fmt.Errorf("%w: cannot run %s (%w): %s", cellar.ErrUnsupported, q.Path, err, log.LastLine())
	}
	q.Version, _, _ = strings.Cut(printed.String(), "\n")
	if _, _ = fmt.Sscanf(q.Version, "QEMU emulator version %d.%d", &q.major, &q.minor); !q.atLeast(7, 2) {
		return fmt.Errorf("%w: %s is %.60q: install QEMU 7.2 or later", cellar.ErrUnsupported, q.Path, q.Version)
	}
	return nil
}

func (q *qemu) atLeast(major, minor int) bool {
	return q.major > major || q.major == major && q.minor >= minor
}

func (q *qemu) describe() string {
	how := q.Accelerator
	if how == emulation {
		how = "emulation, which QEMU does not count as a security boundary"
	}
	return fmt.Sprintf("QEMU %d.%d with %s; QEMU itself has %s", q.major, q.minor, how, q.confinement.describe())
}

// The descriptors that QEMU gets, after the standard three.
const (
	monitorFD = 3 + iota
	controlFD
	guestFD
)

// command returns QEMU's command line, and the files that it opens. folder has the initramfs and the
// machine's memory, which a boot writes to and a copy maps privately.
func (q *qemu) command(p plan, folder string, booting bool) (*exec.Cmd, []access) {
	disk, memory, initramfs := filepath.Join(p.Folder, diskName), filepath.Join(folder, memoryName), filepath.Join(folder, initramfsName)
	// Before 8.2, QEMU opens even a private mapping's file for writing.
	sharing, writes := "share=off,readonly=on,rom=off", booting || !q.atLeast(8, 2)
	if writes {
		sharing = "share=" + map[bool]string{true: "on", false: "off"}[booting]
	}
	machine, console := "microvm,acpi=on,rtc=on,pcie=off,usb=off", "ttyS0 reboot=t"
	if runtime.GOARCH == "arm64" {
		machine, console = "virt,gic-version=max", "ttyAMA0"
	}
	accelerator, cpu := q.Accelerator, "host"
	if accelerator == emulation {
		accelerator, cpu = "tcg,tb-size=64", emulatedCPU
		if booting {
			console += clockHint()
		}
	}
	kernel := p.Kernel.Path
	if !booting && runtime.GOARCH == "amd64" {
		kernel = filepath.Join(folder, headerName)
	}
	// Huge pages would make a copy take 2 MiB for each page that it changes.
	kernelOptions := "console=" + console + " loglevel=0 panic=-1 transparent_hugepage=never init_on_alloc=0"
	quote := strings.NewReplacer(",", ",,").Replace
	arguments := []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none", "-serial", "stdio",
		"-machine", machine + ",memory-backend=ram", "-accel", accelerator, "-cpu", cpu, "-smp", fmt.Sprint(p.Processors), "-m", fmt.Sprint(p.Memory >> 20),
		"-object", fmt.Sprintf("memory-backend-file,id=ram,size=%d,mem-path=%s,dump=off,merge=off,%s", p.Memory, quote(memory), sharing),
		"-kernel", kernel, "-initrd", initramfs, "-append", kernelOptions,
		"-drive", "if=none,id=disk,format=raw,readonly=on,file.driver=file,file.locking=off,file.filename=" + quote(disk), "-device", "virtio-blk-device,drive=disk",
		"-device", "virtio-serial-device,max_ports=3",
		"-chardev", fmt.Sprint("socket,id=control,fd=", controlFD), "-device", "virtserialport,chardev=control,name=control",
		"-chardev", fmt.Sprint("socket,id=guest,fd=", guestFD), "-device", "virtserialport,chardev=guest,name=guest",
		"-chardev", fmt.Sprint("socket,id=monitor,fd=", monitorFD), "-mon", "chardev=monitor,mode=control",
	}
	if runtime.GOOS == "linux" {
		arguments = append(arguments, "-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	}
	if !booting {
		arguments = append(arguments, "-incoming", "defer")
	}
	files := []access{{kernel, false}, {initramfs, false}, {disk, false}, {memory, writes}}
	if q.Accelerator == "kvm" {
		files = append(files, access{"/dev/kvm", true})
	}
	return exec.Command(q.Path, arguments...), files
}

// access is a file that QEMU may open.
type access struct {
	path  string
	write bool
}
