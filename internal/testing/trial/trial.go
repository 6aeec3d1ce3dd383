// Package trial holds what the tests of the back ends that fork sandboxes on this machine share.
package trial

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// Manage returns a manager that is closed with the test.
func Manage(t *testing.T, b cellar.Backend) *cellar.Manager {
	manager := cellar.NewManager(b, cellar.Config{})
	t.Cleanup(func() {
		if err := manager.Close(); err != nil {
			t.Error(err)
		}
	})
	return manager
}

// Open returns a new sandbox.
func Open(t *testing.T, manager *cellar.Manager, spec cellar.Spec) *cellar.Sandbox {
	t.Helper()
	sandbox, _, err := manager.Open(t.Context(), "", spec)
	if err != nil {
		t.Fatal(err)
	}
	return sandbox
}

// Run runs a cell, whatever its status.
func Run(t *testing.T, sandbox *cellar.Sandbox, code string) *cellar.Result {
	t.Helper()
	result, err := sandbox.Run(t.Context(), code)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// Value runs a cell that must succeed, and returns its last expression.
func Value(t *testing.T, sandbox *cellar.Sandbox, code string) string {
	t.Helper()
	result := Run(t, sandbox, code)
	if result.Status != cellar.StatusOK {
		t.Fatalf("%s\n-> %s %+v %s", code, result.Status, result.Error, result.Hint)
	}
	return result.Text
}

// Eventually waits until something holds.
func Eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// WantError fails unless err is one line with all the parts.
func WantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got error %v, want one line with %q", err, part)
		}
	}
}

// Descendants lists the processes below one, each before its children.
func Descendants(pid int) (found []int) {
	lists, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range lists {
		text, _ := os.ReadFile(path)
		var child, parent int
		var state string
		_, _ = fmt.Sscan(string(text), &child)
		_, _ = fmt.Sscan(string(text[strings.LastIndexByte(string(text), ')')+1:]), &state, &parent)
		if parent == pid {
			found = append(append(found, child), Descendants(child)...)
		}
	}
	return found
}

// IsRunning is false for a zombie.
func IsRunning(pid int) bool {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(text), ") Z ")
}

// CgroupsOf returns the folders of the cgroups that Cellar put a process in.
func CgroupsOf(pid int) (folders []string) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	for line := range strings.Lines(string(text)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); strings.Contains(fields[2], "/cellar-") {
			folders = append(folders, filepath.Join("/sys/fs/cgroup", fields[1], fields[2]))
		}
	}
	return folders
}

// Exists reports whether a path does.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// VenvWith makes a virtual environment in a private folder, with the given files among its packages.
func VenvWith(t *testing.T, files map[string]string) string { return VenvIn(t, t.TempDir(), files) }

// VenvIn is VenvWith in a given folder.
func VenvIn(t *testing.T, folder string, files map[string]string) string {
	if output, err := exec.Command(testenv.Python(t), "-m", "venv", "--without-pip", folder).CombinedOutput(); err != nil {
		t.Fatal(err, string(output))
	}
	sites, _ := filepath.Glob(folder + "/lib/python*/site-packages")
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(sites[0], name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return folder + "/bin/python"
}
