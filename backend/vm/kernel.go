package vm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/text/terminal"
)

// fetchedKernel is the folder in the cache that [GetKernel] fills.
const fetchedKernel = "kernel"

// drivers are those that a machine needs to reach its disk and its host, each after the ones that it uses.
// A kernel may have any of them built in. Versions differ on which of the first two needs the other.
var drivers = []string{"virtio", "virtio_ring", "virtio", "virtio_mmio", "virtio_blk", "virtio_console", "crc16", "crc32c_generic", "mbcache", "jbd2", "ext4"}

// kernel is a Linux kernel on this machine, with those of the drivers that it has as modules.
type kernel struct {
	Path    string
	Modules []string
	// Stamp tells it from another at the same path.
	Stamp string
}

func driverName(file string) string {
	name, _, isModule := strings.Cut(path.Base(file), ".ko")
	if !isModule || !slices.Contains(drivers, name) {
		return ""
	}
	return name
}

// isKernelPart reports whether a clean, absolute path in an image or a package is one that openKernel reads.
func isKernelPart(name string) bool {
	isKernel, _ := path.Match("/boot/vmlinuz-*", name)
	return isKernel || strings.HasPrefix(strings.TrimPrefix(name, "/usr"), "/lib/modules/") && driverName(name) != ""
}

func openKernel(file string) (kernel, error) {
	file, _ = filepath.Abs(file)
	resolved, err := filepath.EvalSymlinks(file)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Stat(resolved)
	}
	if err != nil || !info.Mode().IsRegular() {
		return kernel{}, fmt.Errorf("%w: there is no kernel at %s: give vm.Config.Kernel a file such as /boot/vmlinuz-VERSION, or drop it and run `cellar vm get-kernel`", cellar.ErrInvalid, file)
	}
	found := map[string]string{}
	if _, version, named := strings.Cut(filepath.Base(resolved), "-"); named {
		for _, modules := range []string{"../lib/modules", "../usr/lib/modules"} {
			_ = filepath.WalkDir(filepath.Join(filepath.Dir(resolved), modules, version), func(module string, _ fs.DirEntry, _ error) error {
				found[driverName(filepath.ToSlash(module))] = module
				return nil
			})
		}
	}
	k := kernel{Path: resolved, Stamp: fmt.Sprint(info.Size(), info.ModTime().UnixNano())}
	for _, name := range drivers {
		if module := found[name]; module != "" {
			k.Modules = append(k.Modules, module)
		}
	}
	return k, nil
}

// findKernel takes the kernel from the first of the roots that has one.
func findKernel(roots ...string) (kernel, error) {
	for _, root := range roots {
		if found, _ := fs.Glob(os.DirFS(root), "boot/vmlinuz-*"); len(found) > 0 {
			return openKernel(filepath.Join(root, slices.Max(found)))
		}
	}
	return kernel{}, fmt.Errorf("%w: the image has no kernel in /boot: run `cellar vm get-kernel` once, or give one with vm.Config.Kernel", cellar.ErrInvalid)
}

// GetKernel puts Debian's current cloud kernel in Cellar's cache, where it serves images that have none, and returns
// its path. It downloads with apt, which checks Debian's signatures, so it works only on Debian. It needs no root.
func GetKernel(ctx context.Context) (string, error) {
	folder, err := cachedir.Path("vm")
	if err != nil {
		return "", err
	}
	draft, err := os.MkdirTemp(folder, "draft-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	root, target := filepath.Join(draft, "root"), filepath.Join(folder, fetchedKernel)
	if err := downloadKernel(ctx, draft, root); err != nil {
		return "", fmt.Errorf("cannot get Debian's kernel: %w; on Debian run `apt-get update` first, and elsewhere use an image with a kernel, as docs/vm.md shows", err)
	}
	if _, err := findKernel(root); err != nil {
		return "", errors.New("the kernel's package holds no /boot/vmlinuz-*: give a kernel with vm.Config.Kernel")
	}
	_ = os.Rename(target, filepath.Join(draft, "old")) // if there is one
	if err := os.Rename(root, target); err != nil {
		return "", err
	}
	k, err := findKernel(target)
	return k.Path, err
}

func downloadKernel(ctx context.Context, scratch, root string) error {
	run := func(name string, arguments ...string) ([]byte, error) {
		var said bytes.Buffer
		command := exec.CommandContext(ctx, name, arguments...)
		command.Dir, command.Stderr, command.Env = scratch, &said, append(os.Environ(), "LC_ALL=C")
		printed, err := command.Output()
		if err != nil {
			err = fmt.Errorf("%s failed (%w) %.300s", name, err, terminal.Line(strings.TrimSpace(said.String())))
		}
		return printed, err
	}
	listing, err := run("apt-cache", "depends", "linux-image-cloud-"+runtime.GOARCH)
	if err != nil {
		return err
	}
	current := regexp.MustCompile(`Depends: (linux-image-\S+)`).FindSubmatch(listing)
	if current == nil {
		return errors.New("apt lists no cloud kernel")
	}
	if _, err := run("apt-get", "download", "-qq", string(current[1])); err != nil {
		return err
	}
	downloaded, _ := fs.Glob(os.DirFS(scratch), "*.deb")
	files, err := run("dpkg-deb", append([]string{"--fsys-tarfile"}, downloaded...)...)
	if err != nil {
		return err
	}
	return newRootArchive(io.Discard, root).copy(bytes.NewReader(files), "/")
}
