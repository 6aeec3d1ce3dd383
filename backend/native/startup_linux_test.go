package native

import (
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

// The first sandbox of a template that preloads nothing starts without the guest's late modules.

func TestTheFirstSandboxStartsWithoutSlowImports(t *testing.T) {
	// With no packages, no .pth file imports anything.
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Python: venvWith(t, nil)}, Spares: -1}))
	const slow = "import sys; sorted({'json', 're', 'socket', 'traceback', 'typing'} & set(sys.modules))"
	const all = "['json', 're', 'socket', 'traceback', 'typing']"
	first := open(t, manager, cellar.Spec{})
	if loaded := value(t, first, slow); loaded != "[]" {
		t.Errorf("the first cell found %s imported", loaded)
	}
	if loaded := value(t, first, slow); loaded != all {
		t.Errorf("the second cell found only %s", loaded)
	}
	if loaded := value(t, open(t, manager, cellar.Spec{}), slow); loaded != all {
		t.Errorf("the second sandbox found only %s", loaded)
	}
}

func TestTheVeryFirstCellIsLikeAnyOther(t *testing.T) {
	for name, cell := range map[string]struct{ code, want string }{
		"an error":           {"def f(): 1 / 0\nf()", "def f(): 1 / 0"},
		"no descriptor left": {"import os\nwhile True: os.dup(0)", "while True: os.dup(0)"},
		"no path":            {"import sys\nsys.path.clear()\n{}['key']", "{}['key']"},
		"a shadowing module": {"import sys\nopen('textwrap.py', 'w').write('1 / 0')\nsys.path.insert(0, '.')\n[][0]", "[][0]"},
		"no imports":         {"import builtins\nbuiltins.__import__ = None\nraise KeyError('said')", "KeyError: 'said'"},
		"its own source":     {"def f(): return 'mine'\nimport inspect\nprint(inspect.getsource(f))", "return 'mine'"},
		"a warning":          {"import warnings\nwarnings.warn('w')  # this line", "# this line"},
		"a command":          {"name = 'x'\n!echo {name}y", "xy"},
		"a rich value":       {"class A:\n    def _repr_json_(self): return {'a': 1}\n    def __repr__(self): return 'an A'\nA()", "an A"},
	} {
		t.Run(name, func(t *testing.T) {
			_, manager := bare(t)
			result := run(t, open(t, manager, cellar.Spec{}), cell.code)
			said := result.Stdout + result.Stderr + result.Text
			if result.Error != nil {
				said += result.Error.Traceback
			}
			if !strings.Contains(said, cell.want) || result.State != cellar.StateKept {
				t.Errorf("it ended as %s, %s and said %q, without %q", result.Status, result.State, said, cell.want)
			}
		})
	}
}

func TestTheVeryFirstCellIsOutOfMemoryEvenIfNothingCanBeImported(t *testing.T) {
	_, manager := bare(t)
	result := run(t, open(t, manager, cellar.Spec{}), "import builtins\nbuiltins.__import__ = None\nraise MemoryError")
	if result.Status != cellar.StatusOutOfMemory {
		t.Errorf("got %+v", result)
	}
}

func TestTheVeryFirstCellCanBeRestored(t *testing.T) {
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	if _, err := sandbox.Run(t.Context(), "import os, sys\nx = 7\nsys.path.clear()", cellar.WithCheckpoint()); err != nil {
		t.Fatal(err)
	}
	if result := run(t, sandbox, "os.abort()"); result.State != cellar.StateRestored || value(t, sandbox, "x") != "7" {
		t.Errorf("the state was %s: %s", result.State, result.Hint)
	}
}

func TestOnlyWhatHasNoFinalizerIsMadeImmortal(t *testing.T) {
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Preload: []string{"logging"}}, Spares: -1}))
	const code = `import gc, importlib, logging, sys, weakref
gc.unfreeze()
gc.collect()
immortal = sys.getrefcount(logging.getLogger) > 1 << 30
instance = weakref.ref(logging.lastResort)
logging.lastResort = logging._defaultLastResort = None
importlib.reload(logging)
gc.collect()
immortal == ((3, 12) <= sys.version_info < (3, 16) and not sys.abiflags), instance() is None`
	if got := value(t, open(t, manager, cellar.Spec{}), code); got != "(True, True)" {
		t.Errorf("(functions are immortal where they can be, instances are freed) = %s", got)
	}
}
