package cgroup

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A dir is an open directory that paths are relative to. Files are reached by plain system calls:
// os.Open would also register each with the poller, on the path that creates a sandbox.
type dir int

// anywhere is for absolute paths.
const anywhere dir = unix.AT_FDCWD

func (d dir) open(path string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(int(d), path, flags|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, pathError("open", path, err)
		}
	}
}

func (d dir) file(path string, flags int) (*os.File, error) {
	fd, err := d.open(path, flags)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func (d dir) close() { _ = unix.Close(int(d)) }

func (d dir) mkdir(path string) error {
	return pathError("mkdir", path, unix.Mkdirat(int(d), path, 0o755))
}

// rmdir counts a cgroup that is already gone as removed.
func (d dir) rmdir(path string) error {
	err := unix.Unlinkat(int(d), path, unix.AT_REMOVEDIR)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) {
		return nil
	}
	return pathError("rmdir", path, err)
}

func (d dir) has(path string) bool { return unix.Faccessat(int(d), path, unix.F_OK, 0) == nil }

func (d dir) mayWrite(path string) bool {
	return unix.Faccessat(int(d), path, unix.W_OK, unix.AT_EACCESS) == nil
}

func (d dir) write(path, value string) error {
	fd, err := d.open(path, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer dir(fd).close()
	for {
		// v1 gives up on a new memory limit when any signal is pending, and Go sends itself many.
		if _, err := unix.Write(fd, []byte(value)); !errors.Is(err, unix.EINTR) {
			return pathError("write "+value+" to", path, err)
		}
	}
}

// words returns a file's space-separated words, or none if it cannot be read.
func (d dir) words(path string) []string {
	f, err := d.file(path, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	content, _ := io.ReadAll(f)
	return strings.Fields(string(content))
}

// number returns the number that follows key in a file, or with no key the first. Unknown is zero.
func (d dir) number(path, key string) int64 {
	previous := ""
	for _, word := range d.words(path) {
		if previous == key {
			n, _ := strconv.ParseInt(word, 10, 64)
			return n
		}
		previous = word
	}
	return 0
}

// children names the cgroups directly below path.
func (d dir) children(path string) []string {
	f, err := d.file(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil
	}
	defer func() { _ = f.Close() }()
	entries, _ := f.ReadDir(-1)
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}
