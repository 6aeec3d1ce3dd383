//go:build unix

package cachedir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

func owned(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// oursToCreate reports whether this user owns path, or else its nearest ancestor that exists.
func oursToCreate(path string) bool {
	info, err := os.Stat(path)
	if parent := filepath.Dir(path); os.IsNotExist(err) && parent != path {
		return oursToCreate(parent)
	}
	return err == nil && owned(info)
}

// checkPrivate refuses a folder in a shared place that another user could have planted.
func checkPrivate(path string) error {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is a link or a file, not a folder", path)
	case !owned(info):
		return fmt.Errorf("%s belongs to another user", path)
	case info.Mode().Perm()&0o077 != 0:
		return fmt.Errorf("%s is open to other users (mode %04o)", path, info.Mode().Perm())
	}
	return nil
}

func checkWritable(path string) error {
	if err := unix.Access(path, unix.W_OK|unix.X_OK); err != nil {
		return &fs.PathError{Op: "write to", Path: path, Err: err}
	}
	return nil
}
