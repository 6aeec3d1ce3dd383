package native

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantValue(t *testing.T, sandbox *cellar.Sandbox, code, want string) {
	t.Helper()
	if got := value(t, sandbox, code); got != want {
		t.Errorf("%s\ngives %s, want %s", code, got, want)
	}
}

func TestForksShareSavedPagesAndEachChangesItsOwn(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		return
	}
	_, manager := bare(t)
	source := open(t, manager, cellar.Spec{})
	value(t, source, "import os, zlib\nheld = bytearray(os.urandom(64 << 20)); crc = zlib.crc32(held)")
	forks, err := source.Fork(t.Context(), 2)
	must(t, err)
	value(t, forks[0], "held[::4096] = bytes(len(held) // 4096)")
	const ownMiB = "int(next(line for line in open('/proc/self/status') if 'RssAnon' in line).split()[1]) >> 10"
	wantValue(t, forks[0], "zlib.crc32(held) == crc, "+ownMiB+" >= 64", "(False, True)")
	wantValue(t, forks[1], "zlib.crc32(held) == crc, "+ownMiB+" < 20", "(True, True)")
	wantValue(t, forks[1], "[line for line in open('/proc/self/maps') if '/parts/' in line]", "[]") // no path of the host's
}

func TestASaveLeavesMountsAlone(t *testing.T) {
	for _, point := range []string{"/workspace", "/workspace/in/side", "/tmp", "/home"} {
		t.Run(point, func(t *testing.T) {
			_, manager := bare(t)
			host := t.TempDir()
			must(t, os.Mkdir(host+"/user", 0o777))
			sandbox := open(t, manager, cellar.Spec{Mounts: []cellar.Mount{{Host: host, Guest: point}}})
			value(t, sandbox, "import os; open('"+point+"/user/before', 'w').close()")
			snapshot, err := sandbox.Snapshot(t.Context(), "")
			must(t, err)
			value(t, sandbox, "os.rename('"+point+"/user/before', '"+point+"/user/after')")
			must(t, sandbox.Rollback(t.Context(), snapshot.ID))
			if left, _ := filepath.Glob(host + "/user/*"); len(left) != 1 || filepath.Base(left[0]) != "after" {
				t.Errorf("the host's folder holds %v", left)
			}
		})
	}
}

func TestALastingWorkspaceIsRolledBackButNotByAResume(t *testing.T) {
	folder := t.TempDir()
	manager := cellar.NewManager(start(t, Config{Environment: cellar.Environment{Preload: []string{}}, Spares: -1}), cellar.Config{WorkspaceDir: folder})
	defer func() { must(t, manager.Close()) }()
	sandbox, _, err := manager.Open(t.Context(), "key", cellar.Spec{})
	must(t, err)
	value(t, sandbox, "import os; open('before', 'w').close()")
	snapshot, err := sandbox.Snapshot(t.Context(), "")
	must(t, err)
	must(t, sandbox.Pause(t.Context()))
	found, _ := filepath.Glob(folder + "/*/before")
	if deeper, _ := filepath.Glob(folder + "/*/*/before"); len(found) == 0 {
		found = deeper
	}
	must(t, os.Rename(found[0], filepath.Dir(found[0])+"/after"))
	wantValue(t, sandbox, "os.listdir()", "['after']")
	must(t, sandbox.Rollback(t.Context(), snapshot.ID))
	wantValue(t, sandbox, "os.listdir()", "['before']")
}

func TestUnderAnotherPackageVersionWhatPicklesComesBack(t *testing.T) {
	python := venvWith(t, map[string]string{"rates.py": "class Old: pass\nclass Same: pass"})
	sites, _ := filepath.Glob(filepath.Dir(python) + "/../lib/python*/site-packages")
	must(t, os.Mkdir(sites[0]+"/rates-1.dist-info", 0o755))
	environment := cellar.Environment{Python: python, Packages: testenv.DataPackages(), Preload: []string{"pandas"}}
	manager := manage(t, start(t, Config{Environment: environment, Spares: -1}))
	source := open(t, manager, cellar.Spec{})
	value(t, source, `
import numpy as np, pandas as pd, ctypes, rates
class Stuck:
    def __reduce__(self):
        ctypes.PyDLL(None).pause()  # with the interpreter's lock
class Crashing:
    def __reduce__(self):
        ctypes.string_at(0)
old, stuck, crashing, same = [rates.Old()], Stuck(), Crashing(), rates.Same()
with_old = {"it": old}
array = np.arange(1 << 20).reshape(1024, 1024); column = array[:, 3]; transposed = array.T; halves = np.split(array, 2)
frame = pd.DataFrame({"n": np.arange(99_999.0), "text": "a"}); renamed = frame.rename(columns=str.upper)
on_disk = np.memmap("on_disk", mode="w+", shape=9)
numbers = (n for n in range(9))
np.random.seed(1); expected = np.random.RandomState(1).rand()`)
	snapshot, err := source.Snapshot(t.Context(), "")
	must(t, err)

	must(t, os.Rename(sites[0]+"/rates-1.dist-info", sites[0]+"/rates-2.dist-info"))
	must(t, os.WriteFile(sites[0]+"/rates.py", []byte("class Same: version = 2"), 0o644))
	upgraded := open(t, manager, cellar.Spec{Snapshot: snapshot.ID})
	result := run(t, upgraded, "same.version, int(array.sum()), float(frame.n.sum()), bool(np.random.rand() == expected)")
	if result.Text != "(2, 549755289600, 4999850001.0, True)" {
		t.Errorf("got %+v", result)
	}
	for _, name := range []string{"variable old", "variable with_old", "variable stuck", "variable crashing", "variable on_disk", "variable numbers", "rates-1"} {
		if !strings.Contains(result.Hint, name) {
			t.Errorf("%q does not name %s", result.Hint, name)
		}
	}
	wantValue(t, upgraded, "column[1] = -1; frame.loc[0, 'n'] = -1; int(array[1, 3]), int(transposed[3, 1]), int(halves[0][1, 3]), float(renamed.N[0])", "(-1, -1, -1, 0.0)")

	must(t, os.Rename(sites[0]+"/rates-2.dist-info", sites[0]+"/rates-1.dist-info"))
	if runtime.GOARCH == "amd64" {
		wantValue(t, open(t, manager, cellar.Spec{Snapshot: snapshot.ID}), "next(numbers), next(numbers)", "(0, 1)")
	}
}

func TestOnlyAStateThatCameBackInPartIsKept(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("processes cannot be captured here")
	}
	python := venvWith(t, nil)
	sites, _ := filepath.Glob(filepath.Dir(python) + "/../lib/python*/site-packages")
	version := sites[0] + "/rates-1.dist-info"
	must(t, os.Mkdir(version, 0o755))
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Python: python}, Spares: -1}))
	sandbox := open(t, manager, cellar.Spec{})
	run(t, sandbox, "import subprocess; numbers = (n for n in range(9)); child = subprocess.Popen(['sleep', '600'])")
	must(t, sandbox.Pause(t.Context()))
	if hint := run(t, sandbox, "").Hint; strings.Count(hint, "sleep") != 1 {
		t.Errorf("%q should name the child once", hint)
	}
	for _, next := range []string{sites[0] + "/rates-2.dist-info", version} {
		must(t, sandbox.Pause(t.Context()))
		must(t, os.Rename(version, next))
		run(t, sandbox, "")
		version = next
	}
	if kept, err := manager.Snapshots(t.Context()); err != nil || len(kept) != 2 {
		t.Errorf("two changes of version kept %v, %v", kept, err)
	}
	must(t, sandbox.Rollback(t.Context(), "before-"+sandbox.ID()))
	wantValue(t, sandbox, "next(numbers)", "0")
}

func TestAResumedKernelHasTodaysVariablesAndItsFilesInOrder(t *testing.T) {
	state := t.TempDir()
	for _, step := range [][3]string{
		{"old", "import os; os.environ['OWN'] = 'kept'; [open(name, 'w').close() for name in 'bca']; order = os.listdir(); len(order)", "3"},
		{"new", "os.environ['GIVEN'], os.environ['OWN'], os.listdir() == order", "('new', 'kept', True)"},
	} {
		environment := cellar.Environment{Python: testenv.Python(t), Env: map[string]string{"GIVEN": step[0]}}
		manager := cellar.NewManager(start(t, Config{Environment: environment, Spares: -1}), cellar.Config{StateDir: state})
		sandbox, err := manager.Sandbox(t.Context(), "key")
		must(t, err)
		wantValue(t, sandbox, step[1], step[2])
		must(t, manager.Close())
	}
}
