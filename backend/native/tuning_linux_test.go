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
