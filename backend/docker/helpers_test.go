package docker

import (
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

type target struct{ variable, runtime string }

var targets = map[string]target{
	"runc":   {"CELLAR_TEST_DOCKER", ""},
	"gvisor": {"CELLAR_TEST_DOCKER", "runsc"},
	"podman": {"CELLAR_TEST_PODMAN", ""},
}

func (e target) config(t *testing.T, image string) Config {
	t.Helper()
	return Config{Host: testenv.Rig(t, e.variable), Runtime: e.runtime, Environment: cellar.Environment{Image: image, Preload: []string{}}, Spares: -1}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, config Config) *backend {
	t.Helper()
	made, err := New(t.Context(), config)
	must(t, err)
	return made.(*backend)
}

func manage(t *testing.T, b *backend) *cellar.Manager {
	manager := cellar.NewManager(b, cellar.Config{})
	t.Cleanup(func() { must(t, manager.Close()) })
	return manager
}

// printed runs a cell in a new sandbox.
func printed(t *testing.T, manager *cellar.Manager, code string) string {
	t.Helper()
	result, err := manager.RunOnce(t.Context(), cellar.Job{Code: code})
	must(t, err)
	if result.Status != cellar.StatusOK {
		t.Fatalf("%s ended as %s: %+v %s", code, result.Status, result.Error, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

func wantPrinted(t *testing.T, manager *cellar.Manager, code, want string) {
	t.Helper()
	if got := printed(t, manager, code); got != want {
		t.Errorf("%s printed %q, want %q", code, got, want)
	}
}

func wantMessage(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
