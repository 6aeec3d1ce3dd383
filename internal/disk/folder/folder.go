// Package folder measures and removes host folders that a guest has written
// in. It follows no link, and takes back permissions that the guest removed.
package folder

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

const (
	// EntryCost is charged for each entry, so that empty files are not free.
	EntryCost = 512
	maxDepth  = 256
	// Unmeasurable is the size of a tree that is too deep to walk.
	Unmeasurable = 1 << 60
)

// uploadPrefix begins the name under which the guest writes a file, until it is whole.
const uploadPrefix = ".cellar-upload-"

// Size adds up the lengths of the files below path.
func Size(path string) int64 { return measure(path, false) }

// Tidy is [Size] for a folder that no guest is using. It removes the uploads that were cut short.
func Tidy(path string) int64 { return measure(path, true) }

func measure(path string, tidy bool) int64 {
	// The guest owns the folder's mode, but cannot replace the folder itself.
	if info, err := os.Lstat(path); err == nil && info.IsDir() && info.Mode()&0o700 != 0o700 {
		_ = os.Chmod(path, info.Mode().Perm()|0o700)
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return 0
	}
	defer func() { _ = root.Close() }()
	return size(root, 0, tidy)
}

func size(root *os.Root, depth int, tidy bool) int64 {
	if depth > maxDepth {
		return Unmeasurable
	}
	var total int64
	entries, _ := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if tidy && strings.HasPrefix(entry.Name(), uploadPrefix) {
			_ = root.RemoveAll(entry.Name())
		}
		info, err := root.Lstat(entry.Name())
		if err != nil {
			continue // removed since the listing
		}
		total += EntryCost
		if !info.IsDir() {
			total += min(info.Size(), Unmeasurable)
		} else if child, err := open(root, entry.Name(), info.Mode()); err == nil {
			total += size(child, depth+1, tidy)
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
