// Package guest holds Cellar's Python program for the inside of a sandbox.
// Package boot starts it, package client talks to it, and package wire is what they say.
package guest

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/cellar/cellar/internal/disk/cachedir"
)

// Source holds the Python package cellar_guest.
//
//go:embed cellar_guest/*.py cellar_guest/*/*.py cellar_guest/languages/*.*
var Source embed.FS

// Version is a hash of [Source].
var Version = sync.OnceValue(func() string {
	hash := sha256.New()
	_ = fs.WalkDir(Source, ".", func(path string, _ fs.DirEntry, _ error) error {
		content, _ := Source.ReadFile(path) // a folder has none
		_, _ = fmt.Fprintf(hash, "%s %d\n%s", path, len(content), content)
		return nil
	})
	return fmt.Sprintf("%x", hash.Sum(nil)[:12])
})

// Install returns a folder on the host that holds cellar_guest, readable by any user who can reach it.
func Install() (string, error) {
	cache, err := cachedir.Path("guest")
	if err != nil {
		return "", err
	}
	folder := filepath.Join(cache, Version())
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	draft, err := os.MkdirTemp(cache, "draft-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err = os.CopyFS(draft, Source); err == nil {
		err = filepath.WalkDir(draft, openUp)
	}
	if err == nil {
		err = os.Rename(draft, folder)
	}
	if _, missing := os.Stat(folder); missing != nil { // otherwise another process won the race
		return "", fmt.Errorf("cannot write to the cache in %s: %w; set CELLAR_CACHE_DIR to a writable folder", cache, err)
	}
	return folder, nil
}

// openUp sets modes that do not depend on the umask.
func openUp(path string, entry fs.DirEntry, err error) error {
	if err != nil {
		return err
	}
	if entry.IsDir() {
		return os.Chmod(path, 0o755)
	}
	return os.Chmod(path, 0o644)
}

// Arguments returns those of a base interpreter that call a function of the guest
// installed in folder. No .pth file or site package is looked at.
func Arguments(folder, module, function string, arguments ...string) []string {
	code := fmt.Sprintf("import sys; sys.path.append(sys.argv.pop(1)); from cellar_guest.%s import %s as f; f()", module, function)
	return append([]string{"-I", "-S", "-X", "utf8", "-c", code, folder}, arguments...)
}
