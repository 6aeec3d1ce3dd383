package native

import (
	"testing"

	"github.com/cellar/cellar"
)

func TestImmortalObjectsSurviveCopiesOfTheirReferences(t *testing.T) {
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Preload: []string{"logging"}}, Spares: -1}))
	// From 3.14, copying a local variable raises the count without a look at it.
	const code = `import logging, sys
def copy():
    a = [logging.makeLogRecord][0]
    b = c = d = e = a
    held = [a, a]
before = sys.getrefcount(logging.makeLogRecord)
for _ in range(100): copy()
logging.makeLogRecord({"name": "whole"}).name, sys.getrefcount(logging.makeLogRecord) - before`
	if got := value(t, open(t, manager, cellar.Spec{}), code); got != "('whole', 0)" {
		t.Errorf("(what the function gave, how far its count moved) = %s", got)
	}
}

func TestLateImportsTakeNoFileOfTheSandboxs(t *testing.T) {
	environment := cellar.Environment{Python: venvWith(t, nil), Env: map[string]string{"PYTHONPATH": "/workspace"}}
	sandbox := open(t, manage(t, start(t, Config{Environment: environment, Spares: -1})), cellar.Spec{})
	const plant = `for name in ("json", "traceback", "mine"):
    open(name + ".py", "w").write("open('/tmp/ran', 'a').write(__name__)")
import os
os.chdir("/")
import mine` // the control: only PYTHONPATH finds it
	value(t, sandbox, plant)
	if _, err := sandbox.ListFiles(t.Context(), ".", 1); err != nil { // for which the supervisor imports json
		t.Error(err)
	}
	if ran := value(t, sandbox, "open('/tmp/ran').read()"); ran != "'mine'" {
		t.Errorf("these files were imported: %s", ran)
	}
}

func TestLateImportsEndBeforeAStandbyIsMade(t *testing.T) {
	environment := cellar.Environment{Python: venvWith(t, nil), Preload: []string{}}
	sandbox := open(t, manage(t, start(t, Config{Environment: environment, Spares: -1})), cellar.Spec{})
	const slowDown = `import os, time, cellar_guest.late as late
load, first, ended_in = late.load, os.getpid(), []
late.load = lambda: (time.sleep(0.1), load(), ended_in.append(os.getpid()))`
	for _, code := range []string{slowDown, "os._exit(1)"} {
		if _, err := sandbox.Run(t.Context(), code, cellar.WithCheckpoint()); err != nil {
			t.Fatal(err)
		}
	}
	if got := value(t, sandbox, "ended_in == [first] != [os.getpid()]"); got != "True" {
		t.Error("the standby was copied in the middle of them")
	}
}

func TestForkHooksRunInTheKernelAndInTheSupervisorOnlyBesideAThread(t *testing.T) {
	const hook = "import os\nran = []\nos.register_at_fork(after_in_child=lambda: ran.append(os.getpid()))\n"
	const thread = "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()"
	for module, want := range map[string]string{hook: "[True]", hook + thread: "[False, True]"} {
		python := venvWith(t, map[string]string{"hooked.pth": "import hooked", "hooked.py": module})
		manager := manage(t, start(t, Config{Environment: cellar.Environment{Python: python, Preload: []string{}}, Spares: -1}))
		if got := value(t, open(t, manager, cellar.Spec{}), "import hooked, os\n[pid == os.getpid() for pid in hooked.ran]"); got != want {
			t.Errorf("whether each run was in the kernel: %s, want %s", got, want)
		}
	}
}

// preloading opens a sandbox whose template has imported the source, as the module preloaded.
func preloading(t *testing.T, source string, env map[string]string) *cellar.Sandbox {
	environment := cellar.Environment{Python: venvWith(t, map[string]string{"preloaded.py": source}), Preload: []string{"preloaded"}, Env: env}
	return open(t, manage(t, start(t, Config{Environment: environment, Spares: -1})), cellar.Spec{})
}

func TestFunctionsWrittenInCAreImmortalButNotWhatOnlyActsLikeOne(t *testing.T) {
	const module = `import functools, weakref
ended = []
class Owner:
    def method(self): pass
    def __del__(self): ended.append(type(self).__name__)
class Field:
    def __init__(self): weakref.finalize(self, ended.append, "Field")
    def __get__(self, *_): pass
class Shy(type):
    def __getattribute__(cls, name): raise ImportError(name)
    __dict__ = __flags__ = property(lambda cls: 1 / 0)
cached, field, method, shy = functools.cache(len), Field(), Owner().method, Shy("Shy", (), {})()`
	const code = `import preloaded, sys
del preloaded.field, preloaded.method
(sys.getrefcount(preloaded.cached) > 1 << 30) == ((3, 12) <= sys.version_info < (3, 16) and not sys.abiflags), preloaded.ended`
	if got := value(t, preloading(t, module, nil), code); got != "(True, ['Field', 'Owner'])" {
		t.Errorf("(a cached function is immortal where it can be, what was finalized) = %s", got)
	}
}

func TestACellsObjectsDoNotLandAmongThePreloadedOnes(t *testing.T) {
	const leaveGaps = `kept = [[bytes(size) for _ in range(4000)] for size in (300, 700)]
for blocks in kept:
    del blocks[::8]`
	const code = `import preloaded
shared = {id(block) >> 12 for blocks in preloaded.kept for block in blocks}
[sum(id(block) >> 12 in shared for block in [bytes(size) for _ in range(500)]) < 50 for size in (300, 700)]`
	for _, allocator := range []string{"pymalloc", "malloc"} {
		if got := value(t, preloading(t, leaveGaps, map[string]string{"PYTHONMALLOC": allocator}), code); got != "[True, True]" {
			t.Errorf("with %s, whether small and large objects went to fresh pages: %s", allocator, got)
		}
	}
}

func TestOnlyTheMappingsOfPreloadedCodeAreJoined(t *testing.T) {
	const module = `import argparse, ctypes, mmap, os
with open(os.__file__) as file:
    data = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
with open(argparse.__file__) as file:  # two parts side by side, as a library's tables and data are
    parts = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
ctypes.CDLL(None).mprotect(ctypes.byref(ctypes.c_char.from_buffer(parts)), mmap.PAGESIZE, mmap.PROT_READ)
def rights(name):
    return [line.split()[1] for line in open("/proc/self/maps") if name in line]
program = os.readlink("/proc/self/exe")
before = rights(program)`
	const code = `from preloaded import before, program, rights
len(rights(program)) < len(before), "rwxp" in rights("/"), rights("/os.py"), rights("/argparse.py")`
	if got := value(t, preloading(t, module, nil), code); got != "(True, False, ['r--p'], ['r--p', 'rw-p'])" {
		t.Errorf("(Python itself has fewer, any is both writable and executable, two data files' rights) = %s", got)
	}
}

func TestTheSupervisorSleepsThroughALongCell(t *testing.T) {
	const code = `import time
def sleeps():
    return int(open("/proc/1/status").read().split("voluntary_ctxt_switches:")[1].split()[0])
before = sleeps()
time.sleep(0.5)
sleeps() > before`
	_, manager := bare(t)
	if got := value(t, open(t, manager, cellar.Spec{}), code); got != "True" {
		t.Error("it stayed awake")
	}
}
