//go:build unix

package apparmor

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestShippedProfileIsTheInstalledOne(t *testing.T) {
	_, want, _ := Profile(usualPath)
	if got, err := os.ReadFile("../../../deploy/apparmor/cellar"); err != nil || string(got) != want {
		t.Errorf("deploy/apparmor/cellar holds %q (%v), want %q", got, err, want)
	}
}

func TestPatternsAreRefused(t *testing.T) {
	for _, path := range []string{"cellar", "/home/*/cellar", "/{a,b}/cellar", "/a\" {}\n/b", "/@{HOME}/cellar", "/a\\b"} {
		if _, text, err := Profile(path); err == nil {
			t.Errorf("%q gave the profile %q", path, text)
		}
	}
}

func TestRestricts(t *testing.T) {
	system := System{Setting: filepath.Join(t.TempDir(), "setting")}
	if system.Restricts() {
		t.Error("a kernel without the setting restricts")
	}
	for value, want := range map[string]bool{"0\n": false, "1\n": true} {
		if err := os.WriteFile(system.Setting, []byte(value), 0o644); err != nil || system.Restricts() != want {
			t.Errorf("%q: want %v (%v)", value, want, err)
		}
	}
}

// The real parser compiles the profile. It is not loaded into the kernel.
func TestInstall(t *testing.T) {
	parser := testenv.Rig(t, "CELLAR_TEST_APPARMOR_PARSER")
	system := System{Profiles: t.TempDir(), Parser: []string{parser, "--skip-kernel-load"}}
	for range 2 {
		path, err := system.Install(t.Context(), "/home/zoë/go bin/cellar")
		if err != nil {
			t.Fatal(err)
		}
		names, err := exec.Command(parser, "--names", path).Output()
		if err != nil || strings.TrimSpace(string(names)) != filepath.Base(path) {
			t.Errorf("%s declares %q: %v", path, names, err)
		}
	}

	system.Parser = append(system.Parser, "--base", t.TempDir()) // which lacks abi/4.0, as an older AppArmor does
	if _, err := system.Install(t.Context(), usualPath); err == nil || !strings.Contains(err.Error(), "abi/4.0") {
		t.Errorf("a refused profile gave %v", err)
	}
	if files, _ := os.ReadDir(system.Profiles); len(files) != 1 {
		t.Errorf("want only the profile that was loaded, got %v", files)
	}
}
