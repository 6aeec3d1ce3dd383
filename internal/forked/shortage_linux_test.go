package forked_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
)

// lower sets a soft limit of this process (0) or of one that it started, until restore.
func lower(t *testing.T, pid, resource int, soft uint64) (restore func()) {
	t.Helper()
	var old unix.Rlimit
	err := unix.Prlimit(pid, resource, nil, &old)
	if err = errors.Join(err, unix.Prlimit(pid, resource, &unix.Rlimit{Cur: soft, Max: old.Max}, nil)); err != nil {
		t.Fatal(err)
	}
	restore = func() { _ = unix.Prlimit(pid, resource, &old, nil) }
	return restore
}

func TestAForkThatFailsCostsNoOtherSandbox(t *testing.T) {
	b, manager := bare(t)
	template := descendants(currentTemplate(b).Launcher().Pid)[0]
	veteran := open(t, manager, cellar.Spec{})
	value(t, veteran, "x = 1")
	restore := lower(t, template, unix.RLIMIT_NPROC, 0)
	_, err := manager.Sandbox(t.Context(), "key")
	if wantError(t, err, "run out of processes", "ulimit -u"); !errors.Is(err, cellar.ErrFull) {
		t.Errorf("got %v", err)
	}
	restore()
	value(t, open(t, manager, cellar.Spec{}), "1")
	value(t, veteran, "x")
}

func TestSandboxesLeaveTheHostSomeDescriptors(t *testing.T) {
	_, manager := bare(t)
	inUse, _ := os.ReadDir("/proc/self/fd")
	limit := 2*len(inUse) + 40
	defer lower(t, 0, unix.RLIMIT_NOFILE, uint64(limit))()
	first := open(t, manager, cellar.Spec{})
	var err error
	for n := 0; err == nil && n < limit; n++ {
		_, _, err = manager.Open(t.Context(), "", cellar.Spec{})
	}
	if wantError(t, err, "open files", "ulimit -n"); !errors.Is(err, cellar.ErrFull) {
		t.Errorf("got %v", err)
	}
	for range limit / 5 {
		file, err := os.Open(os.DevNull)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = file.Close() }()
	}
	value(t, first, "1")
}
