//go:build unix

package snapshots

import (
	"errors"
	"os"
	"syscall"
)

// links counts a file's names. It is 0 if that is not known.
func links(path string) uint64 {
	var stat syscall.Stat_t
	if syscall.Lstat(path, &stat) != nil {
		return 0
	}
	return uint64(stat.Nlink) //nolint:unconvert // it is narrower on other processors
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
