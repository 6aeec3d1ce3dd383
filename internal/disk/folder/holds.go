package folder

import (
	"os"
	"path/filepath"
)

// Holds reports whether outer is the folder at path or one above it, under any name. The path need not exist yet.
func Holds(outer, path string) bool {
	wanted, err := os.Stat(outer)
	if err != nil {
		return false
	}
	path, _ = filepath.Abs(path)
	for last := ""; path != last; last, path = path, filepath.Dir(path) {
		if real, err := filepath.EvalSymlinks(path); err == nil {
			path = real
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, wanted) {
			return true
		}
	}
	return false
}
