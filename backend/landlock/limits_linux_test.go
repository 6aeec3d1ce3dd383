package landlock

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
)

// withoutCgroups returns a manager whose limits hold as they do in a container.
func withoutCgroups(t *testing.T) *cellar.Manager {
	b, manager := bare(t)
	b.EditPlan = without("join_cgroup")
	return manager
}

func limited(memory, disk int64) cellar.Spec {
	return cellar.Spec{Limits: cellar.Limits{Memory: memory << 20, Disk: disk << 20}}
}

// The control for each is the same code with more room.
func TestLimitOnMemory(t *testing.T) {
	manager := withoutCgroups(t)
	for name, code := range map[string]string{
		"one block": "block = b'x' * (200 << 20)",
		"children together": `import subprocess, sys
code = "b = b'x' * (50 << 20); print(flush=True); input()"
children = [subprocess.Popen([sys.executable, '-c', code], stdin=-1, stdout=-1) for _ in range(4)]
[child.stdout.readline() for child in children]`,
	} {
		untilKilled := "\nwhile all(child.poll() is None for child in globals().get('children', ())): __import__('time').sleep(0.01)\nassert False"
		if result := run(t, open(t, manager, limited(128, 64)), code+untilKilled); result.Status != cellar.StatusOutOfMemory {
			t.Errorf("%s: got %s", name, result.Status)
		}
		control := open(t, manager, limited(512, 64))
		value(t, control, code)
		_ = control.Close()
	}
}

func TestLimitOnProcessesIsEachSandboxsOwn(t *testing.T) {
	manager := withoutCgroups(t)
	const fill = `import os, time
count = 0
try:
    while count < 40:
        if os.fork() == 0: time.sleep(600); os._exit(0)
        count += 1
except BlockingIOError: pass
count`
	for _, spec := range []cellar.Spec{{NoRecovery: true}, mounted(t), mounted(t)} {
		spec.Limits.Processes = 20
		sandbox := open(t, manager, spec)
		if got := value(t, sandbox, fill); got != "18" { // with the supervisor and the kernel
			t.Errorf("started %s processes", got)
		}
		if got, err := sandbox.Kernel("rescue").Run(t.Context(), "1"); err != nil || got.Text != "1" {
			t.Errorf("a full sandbox got no new kernel: %+v, %v", got, err)
		}
	}
	if got := value(t, open(t, manager, cellar.Spec{}), fill); got != "40" {
		t.Errorf("the control started %s processes", got)
	}
}

func TestLimitOfAContainerLeavesTheHostSomeProcesses(t *testing.T) {
	counter := filepath.Join(t.TempDir(), "pids.current")
	count := func(processes string) {
		if err := errors.Join(os.WriteFile(counter, []byte(processes), 0o644), os.Chmod(filepath.Dir(filepath.Dir(counter)), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	count("10")
	usual := sharedProcesses
	sharedProcesses = func() (string, int64) { return counter, 128 }
	defer func() { sharedProcesses = usual }()
	sandbox := open(t, withoutCgroups(t), cellar.Spec{})
	const start = "import subprocess; subprocess.call('true')"
	if result := run(t, sandbox, start); result.Text != "0" {
		t.Errorf("with room, a process gave %+v", result)
	}
	count("100")
	if result := run(t, sandbox, start); result.Error == nil || result.Error.Name != "BlockingIOError" {
		t.Errorf("near the container's limit, a process gave %+v", result)
	}
}

func TestLimitOnDiskCoversEveryWritablePlace(t *testing.T) {
	manager := withoutCgroups(t)
	small, control := open(t, manager, limited(256, 8)), open(t, manager, limited(256, 128))
	for _, place := range forked.ScratchPaths {
		code := "import os\ntry: open('" + place + "/big', 'wb').write(bytes(16 << 20))\nfinally: os.remove('" + place + "/big')"
		if result := run(t, small, code); result.Error == nil || !strings.Contains(result.Hint, "disk") {
			t.Errorf("%s: got %+v", place, result)
		}
		value(t, control, code)
	}
}

func TestLimitOnDiskCoversFilesTogether(t *testing.T) {
	manager := withoutCgroups(t)
	for name, each := range map[string]string{
		"named":            "open(f'/tmp/{n}', 'wb').write(bytes(1 << 20))",
		"removed but open": "kept.append(tempfile.TemporaryFile(buffering=0)); kept[-1].write(bytes(1 << 20))",
		"in a closed room": "os.mkdir(f'/tmp/{n}'); open(f'/tmp/{n}/f', 'wb').write(bytes(1 << 20)); os.chmod(f'/tmp/{n}', 0)",
	} {
		const start = "import os, tempfile, time\nkept = []\n"
		sandbox := open(t, manager, limited(256, 8))
		// The limit is soft, so the code slows down for the broker to catch up.
		if result := run(t, sandbox, start+"for n in range(100):\n    "+each+"; time.sleep(n / 200)"); result.Error == nil || !strings.Contains(result.Hint, "disk") {
			t.Errorf("%s: got %+v", name, result)
		}
		value(t, open(t, manager, limited(256, 128)), start+"for n in range(20):\n    "+each)
		if name == "named" {
			if err := sandbox.Pause(t.Context()); !errors.Is(err, cellar.ErrDiskFull) {
				t.Errorf("a pause over the limit gave %v", err)
			}
			value(t, sandbox, "for name in os.listdir('/tmp'): os.remove('/tmp/' + name)\nopen('again', 'wb', 0).write(b'room')")
		}
	}
}
