// Package folder measures and removes host folders that a guest has written
// in. It follows no link, and takes back permissions that the guest removed.
package folder

import (
	"errors"
	"io/fs"
	"os"
)

const (
	// EntryCost is charged for each entry, so that empty files are not free.
	EntryCost = 512
	maxDepth  = 256
	// Unmeasurable is the size of a tree that is too deep to walk.
	Unmeasurable = 1 << 60
)

// Size adds up the lengths of the files below path.
func Size(path string) int64 {
	// The guest owns the folder's mode, but cannot replace the folder itself.
	if info, err := os.Lstat(path); err == nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
		_ = os.Chmod(path, info.Mode().Perm()|0o700)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return 0
	}
	defer func() { _ = root.Close() }()
	return size(root, 0)
}

func size(root *os.Root, depth int) int64 {
	if depth > maxDepth {
		return Unmeasurable
	}
	var total int64
	entries, _ := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		info, err := root.Lstat(entry.Name())
		if err != nil {
			continue // removed since the listing
		}
		total += EntryCost
		if !info.IsDir() {
			total += min(info.Size(), Unmeasurable)
		} else if child, err := open(root, entry.Name(), info.Mode()); err == nil {
			total += size(child, depth+1)
			_ = child.Close()
		}
		total = min(total, Unmeasurable)
	}
	return total
}

func open(parent *os.Root, name string, mode fs.FileMode) (*os.Root, error) {
	if mode&0o700 != 0o700 {
		_ = parent.Chmod(name, mode.Perm()|0o700)
	}
	// The dot makes the open fail, and not wait, if the guest has just put a pipe there.
	return parent.OpenRoot(name + "/.")
}

// Remove deletes path and all below it. No guest may be using it.
func Remove(path string) error {
	err := os.RemoveAll(path)
	if errors.Is(err, fs.ErrPermission) {
		Size(path) // which opens up every folder on its way
		err = os.RemoveAll(path)
	}
	return err
}
