//go:build linux || darwin

package folder

import (
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"
)

// Room returns the bytes that are free for a folder, which need not exist yet. It is Unmeasurable if that is unknown.
func Room(path string) int64 {
	var stat syscall.Statfs_t
	err := syscall.Statfs(path, &stat)
	switch parent := filepath.Dir(path); {
	case path != "" && parent != path && errors.Is(err, fs.ErrNotExist):
		return Room(parent)
	case err != nil || stat.Blocks == 0:
		return Unmeasurable
	case stat.Files > 0 && stat.Ffree == 0:
		return 0
	}
	return int64(min(stat.Bavail*uint64(stat.Bsize), Unmeasurable))
}
