//go:build unix

package folder

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, failures ...error) {
	t.Helper()
	if err := errors.Join(failures...); err != nil {
		t.Fatal(err)
	}
}

func TestLinksAreNotFollowedAndClosedFoldersAreOpened(t *testing.T) {
	top, outside := filepath.Join(t.TempDir(), "top"), t.TempDir()
	inner, kept := filepath.Join(top, "shut", "inner"), filepath.Join(outside, "kept")
	must(t, os.MkdirAll(inner, 0o700), os.WriteFile(filepath.Join(inner, "file"), make([]byte, 1000), 0o600),
		os.WriteFile(kept, make([]byte, 1<<20), 0o600), os.Symlink(outside, filepath.Join(top, "link")))
	shut := func() { must(t, os.Chmod(inner, 0o500), os.Chmod(filepath.Dir(inner), 0), os.Chmod(top, 0o400)) }

	shut()
	if got, want := Size(top), int64(4*EntryCost+1000+len(outside)); got != want {
		t.Errorf("the size is %d, want %d", got, want)
	}
	shut()
	must(t, Remove(top), Remove(top))
	if _, err := os.Lstat(top); !errors.Is(err, fs.ErrNotExist) || Size(top) != 0 {
		t.Errorf("the folder is still there: %v", err)
	}
	if _, err := os.Stat(kept); err != nil {
		t.Errorf("a link's target went too: %v", err)
	}
}

func TestDepthCannotHideFiles(t *testing.T) {
	top := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(top, strings.Repeat("d/", maxDepth+1)), 0o700))
	if got := Size(top); got != Unmeasurable {
		t.Errorf("the size is %d", got)
	}
}

func TestAPipeInAFoldersPlaceDoesNotBlock(t *testing.T) {
	top := t.TempDir()
	root, err := os.OpenRoot(top)
	must(t, err, syscall.Mkfifo(filepath.Join(top, "swapped"), 0o600))
	defer func() { _ = root.Close() }()
	if _, err := open(root, "swapped", fs.ModeDir|0o700); err == nil {
		t.Error("a pipe was opened as a folder")
	}
}
