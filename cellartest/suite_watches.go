package cellartest

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"testing"

	"github.com/cellar/cellar"
)

func (s *suite) testWatches(t *testing.T) {
	watching := features{cellar.FeatureWatching, cellar.FeatureFiles}
	s.inSandbox(t, "watches/changes come, from new folders too", watching, watchChanges)
	s.inSandbox(t, "watches/lost changes are told of", watching, overflowWatch)
	s.inSandbox(t, "watches/a large workspace's changed files stay right", watching, changeAmongMany)
	s.inSandbox(t, "watches/a folder may be made anew", watching, watchRemadeFolder)
	s.inSandbox(t, "watches/a crash loses no change", append(watching, cellar.FeatureRecovery), watchThroughCrash)
	s.inSandbox(t, "watches/forks, rollbacks and pauses", append(watching, cellar.FeatureSnapshots), watchThroughSaves)
}

// awaitChange returns the changes up to one, and any that came with it.
func awaitChange(t *testing.T, sandbox *cellar.Sandbox, id string, kind cellar.ChangeType, path string) (seen []cellar.Change) {
	t.Helper()
	for !slices.Contains(seen, cellar.Change{Type: kind, Path: path}) {
		changes, err := sandbox.Changes(t.Context(), id, patience)
		if must(t, err); len(changes) == 0 {
			t.Fatalf("no %s of %q came, only %.1000s", kind, path, fmt.Sprint(seen))
		}
		seen = append(seen, changes...)
	}
	return seen
}

func watchChanges(t *testing.T, sandbox *cellar.Sandbox) {
	deep, err := sandbox.Watch(t.Context(), ".", true)
	must(t, err)
	flat, err := sandbox.Watch(t.Context(), ".", false)
	must(t, err)
	wantValue(t, sandbox, "import os; os.makedirs('a/b'); open('a/b/c', 'w').close()", "")
	awaitChange(t, sandbox, deep, cellar.ChangeCreate, "a/b/c")
	wantValue(t, sandbox, "os.rename('a', 'z')", "")
	awaitChange(t, sandbox, deep, cellar.ChangeCreate, "z/b/c")
	write(t, sandbox, "z/b/c", "new")
	if seen := awaitChange(t, sandbox, deep, cellar.ChangeWrite, "z/b/c"); len(seen) != 1 {
		t.Errorf("an upload gave %v", seen)
	}
	wantValue(t, sandbox, "os.remove('z/b/c'); os.mkdir('last')", "")
	awaitChange(t, sandbox, deep, cellar.ChangeRemove, "z/b/c")
	for _, change := range awaitChange(t, sandbox, flat, cellar.ChangeCreate, "last") {
		if !slices.Contains([]string{"a", "z", "last"}, change.Path) {
			t.Errorf("a watch of one level gave %v", change)
		}
	}
	must(t, sandbox.Unwatch(t.Context(), deep))
	_, err = sandbox.Changes(t.Context(), deep, 0)
	wantError(t, "an ended watch", err, fs.ErrNotExist)
	_, err = sandbox.Watch(t.Context(), "absent", false)
	wantError(t, "watching a missing folder", err, fs.ErrNotExist)
	write(t, sandbox, "file", "")
	_, err = sandbox.Watch(t.Context(), "file", false)
	wantError(t, "watching a file", err, cellar.ErrInvalid)
}

// flood makes more events than any queue holds, and needs the files f0 and f1.
const flood = `
files = [os.open(name, os.O_WRONLY) for name in ('f0', 'f1')]
for n in range(20000): os.pwrite(files[n % 2], b'x', 0)
for fd in files: os.close(fd)
`

func overflowWatch(t *testing.T, sandbox *cellar.Sandbox) {
	wantValue(t, sandbox, "import os\nfor n in 0, 1: open(f'f{n}', 'w').close()", "")
	id, err := sandbox.Watch(t.Context(), ".", true)
	must(t, err)
	wantValue(t, sandbox, flood+"os.mkdir('late')", "")
	// Where equal events are merged or the folder is compared, few are enough.
	for ended := false; !ended; {
		changes, err := sandbox.Changes(t.Context(), id, patience)
		if must(t, err); len(changes) == 0 {
			t.Fatal("the last change was lost in silence")
		}
		ended = slices.ContainsFunc(changes, func(c cellar.Change) bool { return c.Type == cellar.ChangeOverflow || c.Path == "late" })
	}
	wantValue(t, sandbox, "open('late/file', 'w').close()", "")
	awaitChange(t, sandbox, id, cellar.ChangeCreate, "late/file")
}

func wantChanged(t *testing.T, sandbox *cellar.Sandbox, code string, want ...string) {
	t.Helper()
	result := run(t, sandbox, code)
	wantStatus(t, result, cellar.StatusOK)
	var got []string
	for _, file := range result.Files {
		got = append(got, file.Path)
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s\nchanged %.500q, want %q", code, got, want)
	}
}

// fillWorkspace makes enough files that events take the place of scans.
func fillWorkspace(t *testing.T, sandbox *cellar.Sandbox) {
	t.Helper()
	wantValue(t, sandbox, "import os\ndef put(name, text='x'):\n    with open(name, 'w') as f: f.write(text)\nfor n in range(300): put(f'f{n}')", "")
	wantChanged(t, sandbox, "pass")
}

func changeAmongMany(t *testing.T, sandbox *cellar.Sandbox) {
	fillWorkspace(t, sandbox)
	wantChanged(t, sandbox, "put('f7', 'y'); open('f8').read(); put('gone'); os.remove('gone')", "f7")
	wantChanged(t, sandbox, "put('f7', 'z')", "f7")
	write(t, sandbox, "up/loaded", "by the host")
	wantChanged(t, sandbox, "os.makedirs('a/b'); put('a/b/c'); os.mkdir('__pycache__'); put('__pycache__/x'); os.symlink('f1', 'link')", "a/b/c")
	wantChanged(t, sandbox, "put('a/b/c', 'y'); put('up/new')", "a/b/c", "up/new")
	wantChanged(t, sandbox, "os.rename('a', 'z'); os.rename('f9', 'moved')", "moved", "z/b/c")
	wantChanged(t, sandbox, "put('z/b/c', 'z')", "z/b/c")
	wantChanged(t, sandbox, "os.link('f5', 'z/twin'); put('f5', 'y')", "f5", "z/twin")
	wantChanged(t, sandbox, "put('z/twin', 'both')", "f5", "z/twin")
	wantChanged(t, sandbox, flood+"put('f2', 'y'); os.mkdir('late'); put('late/a')", "f0", "f1", "f2", "late/a")
	wantChanged(t, sandbox, "put('late/b')", "late/b")
	wantChanged(t, sandbox, "import shutil; shutil.rmtree('late'); os.mkdir('brief'); put('brief/a'); shutil.rmtree('brief'); put('f3', 'y')", "f3")
	wantChanged(t, sandbox, "os.mkdir('late'); put('late/b')", "late/b")
	wantChanged(t, sandbox, "pass")
}

func watchRemadeFolder(t *testing.T, sandbox *cellar.Sandbox) {
	write(t, sandbox, "dist/old", "")
	id, err := sandbox.Watch(t.Context(), "dist", true)
	must(t, err)
	wantValue(t, sandbox, "import os, shutil; shutil.rmtree('dist'); os.mkdir('dist'); open('dist/new', 'w').close()", "")
	if seen := awaitChange(t, sandbox, id, cellar.ChangeCreate, "new"); !slices.Contains(seen, cellar.Change{Type: cellar.ChangeRemove, Path: "old"}) {
		t.Errorf("got only %v", seen)
	}
}

func watchThroughCrash(t *testing.T, sandbox *cellar.Sandbox) {
	fillWorkspace(t, sandbox)
	must(t, sandbox.Kernel("").Checkpoint(t.Context()))
	id, err := sandbox.Watch(t.Context(), ".", true)
	must(t, err)
	if died := run(t, sandbox, "put('f1', 'y'); os._exit(1)"); died.Status != cellar.StatusCrashed || len(died.Files) != 1 {
		t.Errorf("a crash gave %s and the files %v", summarize(died), died.Files)
	}
	awaitChange(t, sandbox, id, cellar.ChangeWrite, "f1")
	wantChanged(t, sandbox, "put('f2', 'y')", "f2")
	awaitChange(t, sandbox, id, cellar.ChangeWrite, "f2")
}

func watchThroughSaves(t *testing.T, sandbox *cellar.Sandbox) {
	fillWorkspace(t, sandbox)
	id, err := sandbox.Watch(t.Context(), ".", true)
	must(t, err)
	snapshot, err := sandbox.Snapshot(t.Context(), "")
	must(t, err)
	forks, err := sandbox.Fork(t.Context(), 1)
	must(t, err)
	defer func() { _ = forks[0].Close() }()
	wantChanged(t, forks[0], "put('f1', 'y')", "f1")
	wantChanged(t, forks[0], "put('f2', 'y')", "f2")
	wantChanged(t, sandbox, "put('f3', 'y')", "f3")
	if seen := awaitChange(t, sandbox, id, cellar.ChangeWrite, "f3"); len(seen) != 1 {
		t.Errorf("a snapshot, a fork and a write gave %v", seen)
	}

	must(t, sandbox.Rollback(t.Context(), snapshot.ID))
	_, err = sandbox.Changes(t.Context(), id, 0)
	wantError(t, "a watch after a rollback", err, fs.ErrNotExist)
	wantChanged(t, sandbox, "put('f4', 'y')", "f4")
	wantChanged(t, sandbox, "put('f5', 'y')", "f5")

	id, err = sandbox.Watch(t.Context(), ".", true)
	must(t, err)
	waited := make(chan error, 1)
	go func() {
		_, err := sandbox.Changes(t.Context(), id, patience)
		waited <- err
	}()
	must(t, sandbox.Pause(t.Context()))
	if err := <-waited; !errors.Is(err, cellar.ErrPaused) {
		t.Errorf("waiting through a pause gave %v", err)
	}
	wantChanged(t, sandbox, "put('f6', 'y')", "f6")
	wantChanged(t, sandbox, "put('f7', 'y')", "f7")
	// It has ended, unless the back end saves whole machines.
	if changes, err := sandbox.Changes(t.Context(), id, 0); !errors.Is(err, fs.ErrNotExist) && len(changes) == 0 {
		t.Errorf("after a pause, the watch missed changes and gave %v", err)
	}
}
