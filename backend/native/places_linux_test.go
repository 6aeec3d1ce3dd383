package native

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// managerBelow returns a manager whose virtual environment, with the module mine, is in a new folder below parent.
func managerBelow(t *testing.T, parent string) (manager *cellar.Manager, folder string) {
	folder, err := os.MkdirTemp(parent, "cellar-test-")
	if err != nil {
		folder, err = os.MkdirTemp(parent+"/lock", "cellar-test-") // where an ordinary user can write in /run
	}
	if err != nil {
		testenv.Unavailable(t, "%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	python := venvIn(t, filepath.Join(folder, "venv"), map[string]string{"mine.py": "answer = 42"})
	return manage(t, start(t, Config{Environment: cellar.Environment{Python: python, Preload: []string{}}, Spares: -1})), folder
}

func TestAnInterpreterMayLieWhereASandboxHasFoldersOfItsOwn(t *testing.T) {
	const code = `import glob, mine, os
open('/var/tmp/mark', 'w').close()
mine.answer, os.path.exists('/tmp/mark'), glob.glob('/proc/fs/*')`
	for _, parent := range []string{"/tmp", "/var/tmp", "/dev/shm", "/run"} {
		t.Run(parent, func(t *testing.T) {
			manager, _ := managerBelow(t, parent)
			for _, spec := range []cellar.Spec{{}, {Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data"}}}} {
				if got := value(t, open(t, manager, spec), code); got != "(42, True, [])" {
					t.Errorf("with the mounts %v, got %s", spec.Mounts, got)
				}
			}
		})
	}
}

func TestAMountMayNotHideTheInterpreter(t *testing.T) {
	manager, project := managerBelow(t, "/run")
	binaries := strings.TrimSpace(run(t, open(t, manager, cellar.Spec{}), "import os; print(os.path.dirname(os.readlink('/proc/self/exe')))").Stdout)
	for _, guest := range []string{"/run", project, binaries} {
		_, _, err := manager.Open(t.Context(), "", cellar.Spec{Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: guest}}})
		wantError(t, err, "cannot mount at "+guest, "would hide Python's")
	}
	if err := os.Chmod(project, 0o755); err != nil { // a tmpfs may be unable to lend its owner
		t.Fatal(err)
	}
	for _, guest := range []string{project, project + "-data"} {
		spec := cellar.Spec{Mounts: []cellar.Mount{{Host: project, Guest: guest, ReadOnly: true}}}
		if got := value(t, open(t, manager, spec), "import mine; mine.answer"); got != "42" {
			t.Errorf("with the project at %s, got %s", guest, got)
		}
	}
}
