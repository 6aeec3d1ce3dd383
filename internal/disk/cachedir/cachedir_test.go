//go:build unix

package cachedir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func setHome(t *testing.T, home string) (fallback string) {
	t.Setenv(variable, "")
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("HOME", home)
	t.Setenv("TMPDIR", t.TempDir())
	return filepath.Join(os.TempDir(), fmt.Sprintf("cellar-%d", os.Geteuid()))
}

func wantPath(t *testing.T, want string) {
	t.Helper()
	path, err := Path("things")
	if err != nil || path != filepath.Join(want, "things") {
		t.Fatalf("got %q, %v; want a folder in %s", path, err, want)
	}
	if info, err := os.Stat(path); err != nil || info.Mode() != fs.ModeDir|0o700 {
		t.Fatalf("%s: %v, %v", path, info, err)
	}
}

func TestPlacesInOrder(t *testing.T) {
	fallback := setHome(t, "")
	wantPath(t, fallback)
	t.Setenv("HOME", os.DevNull)
	wantPath(t, fallback)

	t.Setenv("HOME", t.TempDir())
	caches, _ := os.UserCacheDir()
	wantPath(t, filepath.Join(caches, "cellar"))

	chosen := t.TempDir()
	t.Setenv(variable, chosen)
	wantPath(t, chosen)
	if _, err := Path("../out"); err == nil {
		t.Error("a name may lead out of the cache")
	}
	t.Setenv(variable, os.DevNull)
	if _, err := Path("things"); err == nil || !strings.Contains(err.Error(), variable) {
		t.Errorf("with an unusable %s: err = %v", variable, err)
	}
}

func TestAnotherUsersHomeIsPassedOver(t *testing.T) {
	home := "/" // root's
	if os.Geteuid() == 0 {
		home = t.TempDir()
		if err := os.Chown(home, 12345, 12345); err != nil {
			t.Fatal(err)
		}
		if err := checkPrivate(home); err == nil || !strings.Contains(err.Error(), "another user") {
			t.Errorf("checkPrivate: %v", err)
		}
	}
	wantPath(t, setHome(t, home))
}

func TestPlantedFallbackIsRefused(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	for cause, plant := range map[string]func(string) error{
		"is a link":           func(path string) error { return os.Symlink(t.TempDir(), path) },
		"open to other users": func(path string) error { return os.Mkdir(path, 0o777) },
	} {
		if err := plant(setHome(t, "")); err != nil {
			t.Fatal(err)
		}
		if _, err := Path("things"); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("err = %v, want %q", err, cause)
		}
	}
}
