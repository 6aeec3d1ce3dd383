package vm

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// TestMain gives the tests one cache, so that they boot few machines.
func TestMain(m *testing.M) {
	if os.Getenv("CELLAR_CACHE_DIR") == "" {
		folder, err := os.MkdirTemp("", "cellar-vm-")
		if err != nil {
			panic(err)
		}
		defer func() { _ = os.RemoveAll(folder) }()
		_ = os.Setenv("CELLAR_CACHE_DIR", folder)
	}
	_ = os.Setenv("DOCKER_CONFIG", os.Getenv("CELLAR_CACHE_DIR")) // which holds no credentials
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var fetching sync.Mutex

// rig returns the archive of scripts/rig-image, and Debian's kernel.
func rig(t *testing.T) (string, kernel) {
	t.Helper()
	archive := os.Getenv("CELLAR_TEST_IMAGES")
	if archive == "" {
		testenv.Unavailable(t, "this test needs Debian with qemu-system-x86, and CELLAR_TEST_IMAGES=$(scripts/rig-image)")
	}
	fetching.Lock()
	defer fetching.Unlock()
	folder, err := cachedir.Path("vm")
	must(t, err)
	k, err := findKernel(filepath.Join(folder, fetchedKernel))
	if err != nil {
		path, err := GetKernel(t.Context())
		must(t, err)
		k, err = openKernel(path)
		must(t, err)
		return archive, k
	}
	return archive, k
}

// open emulates, unless CELLAR_TEST_VM_ACCEL names an accelerator.
func open(t *testing.T, config Config) cellar.Backend {
	t.Helper()
	if config.Accelerator = os.Getenv("CELLAR_TEST_VM_ACCEL"); config.Accelerator == "" {
		config.Accelerator = emulation
	}
	backend, err := New(t.Context(), config)
	must(t, err)
	return backend
}

func manage(t *testing.T, backend cellar.Backend) *cellar.Manager {
	manager := cellar.NewManager(backend, cellar.Config{})
	t.Cleanup(func() { must(t, manager.Close()) })
	return manager
}

func value(t *testing.T, sandbox *cellar.Sandbox, code string) string {
	t.Helper()
	result, err := sandbox.Run(t.Context(), code, cellar.WithTimeout(startTimeout))
	if must(t, err); result.Status != cellar.StatusOK {
		t.Fatalf("%s gave %+v, %+v", code, result, result.Error)
	}
	return result.Text
}

func wantValue(t *testing.T, sandbox *cellar.Sandbox, code, want string) {
	t.Helper()
	if got := value(t, sandbox, code); got != want {
		t.Errorf("%s gave %s, want %s", code, got, want)
	}
}
