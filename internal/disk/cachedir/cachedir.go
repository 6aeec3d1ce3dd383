// Package cachedir finds the folder where Cellar keeps what it can rebuild.
package cachedir

import (
	"fmt"
	"os"
	"path/filepath"
)

const variable = "CELLAR_CACHE_DIR"

// Path returns the absolute path of the folder name in Cellar's private cache,
// and creates it if need be.
func Path(name string) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("cache folder name %q is not a relative path inside the cache", name)
	}
	path, err := find(name)
	if err != nil {
		return "", fmt.Errorf("cannot use the cache folder: %w; set %s to a folder that only you can write to", err, variable)
	}
	return path, nil
}

func find(name string) (string, error) {
	if root := os.Getenv(variable); root != "" {
		return create(root, name)
	}
	// HOME may be another user's, after setpriv or sudo -E. Root could write there, but must not trust it.
	if caches, err := os.UserCacheDir(); err == nil && oursToCreate(caches) {
		if path, err := create(filepath.Join(caches, "cellar"), name); err == nil {
			return path, nil
		}
	}
	root := filepath.Join(os.TempDir(), fmt.Sprintf("cellar-%d", os.Geteuid()))
	if err := os.Mkdir(root, 0o700); err != nil && !os.IsExist(err) {
		return "", err
	}
	if err := checkPrivate(root); err != nil {
		return "", err
	}
	return create(root, name)
}

func create(root, name string) (string, error) {
	path, err := filepath.Abs(filepath.Join(root, name))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	return path, checkWritable(path)
}
