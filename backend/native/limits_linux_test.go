package native

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func limited(memory, disk int64) cellar.Spec {
	return cellar.Spec{Limits: cellar.Limits{Memory: memory << 20, Disk: disk << 20}}
}

// The control for each is the same code with more room.
func TestLimitOnMemory(t *testing.T) {
	_, manager := bare(t)
	for name, code := range map[string]string{
		"one block":     "block = b'x' * (200 << 20)",
		"shared memory": "import mmap\nm = mmap.mmap(-1, 200 << 20)\nfor i in range(0, len(m), 4096): m[i] = 1",
		"children together": `import subprocess, sys
code = "b = b'x' * (50 << 20); print(flush=True); input()"
children = [subprocess.Popen([sys.executable, '-c', code], stdin=-1, stdout=-1) for _ in range(4)]
[child.stdout.readline() for child in children]
__import__('time').sleep(1)
assert all(child.poll() is None for child in children)`,
	} {
		if result := run(t, open(t, manager, limited(128, 1024)), code); result.Status != cellar.StatusOutOfMemory {
			t.Errorf("%s: got %s", name, result.Status)
		}
		control := open(t, manager, limited(512, 1024))
		value(t, control, code)
		_ = control.Close()
	}
}

func TestLimitOnMemoryLeavesOutFilesAndTheStandby(t *testing.T) {
	_, manager := bare(t)
	sandbox := open(t, manager, limited(128, 512))
	value(t, sandbox, "with open('big', 'wb') as f:\n    for _ in range(300): f.write(bytes(1 << 20))")
	for range 3 {
		value(t, sandbox, "held = None\nheld = b'x' * (100 << 20)")
		if err := sandbox.Checkpoint(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	// Forked workers share their parent's pages.
	value(t, sandbox, "import multiprocessing, time\nwith multiprocessing.Pool(4) as pool: pool.map(time.sleep, [0.5] * 4)")
}

func TestLimitOnMemoryHasAHardCap(t *testing.T) {
	b, manager := bare(t)
	// Memory that no process maps is invisible to the supervisor.
	code := "import os\nfd = os.memfd_create('hidden')\nfor _ in range(400): os.write(fd, bytes(1 << 20))"
	if !b.Controllers().Memory {
		code = "import mmap\nmmap.mmap(-1, 2500 << 20, flags=mmap.MAP_PRIVATE).close()" // then the rlimit is the cap
	}
	sandbox := open(t, manager, limited(64, 16))
	value(t, sandbox, "import os")
	if err := sandbox.Checkpoint(t.Context()); err != nil {
		t.Fatal(err)
	}
	// So that Linux picks neither the standby nor the supervisor.
	scores := value(t, sandbox, "{pid == str(os.getpid()) for pid in os.listdir('/proc') if pid.isdigit() and int(open(f'/proc/{pid}/oom_score_adj').read()) > 500}")
	if scores != "{True}" {
		t.Errorf("is it the kernel alone that has a high score? %s", scores)
	}
	if result := run(t, sandbox, code); result.Status != cellar.StatusOutOfMemory {
		t.Errorf("got %+v", result)
	}
	value(t, open(t, manager, limited(1024, 16)), code)
}

func TestLimitOnProcessesIsEachSandboxsOwn(t *testing.T) {
	_, manager := bare(t)
	const fill = `import os, time
count = 0
try:
    while count < 100:
        if os.fork() == 0: time.sleep(600); os._exit(0)
        count += 1
except BlockingIOError: pass
count`
	spec := cellar.Spec{Limits: cellar.Limits{Processes: 20}, NoRecovery: true}
	for range 2 {
		sandbox := open(t, manager, spec)
		if got := value(t, sandbox, fill); got != "18" { // with the supervisor and the kernel
			t.Errorf("started %s processes", got)
		}
		if got, err := sandbox.Kernel("rescue").Run(t.Context(), "1"); err != nil || got.Text != "1" {
			t.Errorf("a full sandbox got no new kernel: %+v, %v", got, err)
		}
	}
	if got := value(t, open(t, manager, cellar.Spec{}), fill); got != "100" {
		t.Errorf("the control started %s processes", got)
	}
}

func TestLimitOnCPU(t *testing.T) {
	b, manager := bare(t)
	spec := cellar.Spec{Limits: cellar.Limits{CPUs: 0.1}}
	if !b.Controllers().CPU {
		_, _, err := manager.Open(t.Context(), "", spec)
		if wantError(t, err, "cpu_limit"); !errors.Is(err, cellar.ErrUnsupported) {
			t.Errorf("got %v", err)
		}
		return
	}
	// A busy machine only lowers the share, so this cannot fail by chance.
	const share = "import time\nwall, cpu = time.monotonic(), time.process_time()\nwhile time.monotonic() < wall + 2: pass\n(time.process_time() - cpu) / 2"
	if got, err := strconv.ParseFloat(value(t, open(t, manager, spec), share), 64); err != nil || got > 0.15 {
		t.Errorf("a tenth of a CPU got a share of %v, %v", got, err)
	}
}

func TestLimitOnDiskCoversEveryWritablePlace(t *testing.T) {
	_, manager := bare(t)
	small, control := open(t, manager, limited(256, 8)), open(t, manager, limited(256, 128))
	for _, place := range forked.ScratchPaths {
		code := "import os\ntry: open('" + place + "/big', 'wb').write(bytes(16 << 20))\nfinally: os.remove('" + place + "/big')"
		if result := run(t, small, code); !strings.Contains(result.Hint, "disk is full") {
			t.Errorf("%s: got %+v", place, result)
		}
		value(t, control, code)
	}
}

func TestLimitsHoldWithTheDataLibraries(t *testing.T) {
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Packages: testenv.DataPackages()}}))
	got := value(t, open(t, manager, limited(128, 64)), `import pandas, numpy
pandas.DataFrame(numpy.ones((1000, 3)), columns=list('abc')).to_parquet('t.parquet')
float(pandas.read_parquet('t.parquet').to_numpy().sum())`)
	if got != "3000.0" {
		t.Errorf("got %s", got)
	}
}
