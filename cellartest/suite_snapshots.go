package cellartest

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func (s *suite) testSnapshots(t *testing.T) {
	needs := features{cellar.FeatureSnapshots}
	s.inSandbox(t, "snapshots/forks are apart, and outlive their source", needs, s.forksAreApart)
	s.inSandbox(t, "snapshots/a pause keeps a command running", needs, s.pauseKeepsCommand)
	s.test(t, "snapshots/host functions work after a pause", append(needs, cellar.FeatureFunctions), s.pauseKeepsFunctions)
	s.test(t, "snapshots/a lasting workspace is rolled back too", append(needs, cellar.FeatureWorkspaces), s.rollBackWorkspace)
	s.test(t, "snapshots/a rollback that cannot fit changes nothing", append(needs, cellar.FeatureDiskLimit), s.rollBackWithoutRoom)
	s.test(t, "snapshots/any history gives an unbroken kernel's results", needs, s.randomHistory)
}

// picklesOnly reports whether the back end saves variables and not memory.
func (s *suite) picklesOnly() bool {
	return strings.Contains(s.manager.Capabilities().Notes[cellar.FeatureSnapshots], "pickle")
}

func (s *suite) forksAreApart(t *testing.T, source *cellar.Sandbox) {
	wantValue(t, source, "import pathlib\nn = [1]; file = pathlib.Path('file'); file.write_text('source')", "6")
	forks, err := source.Fork(t.Context(), 2)
	must(t, err)
	for _, fork := range forks {
		t.Cleanup(func() { must(t, fork.Close()) })
	}
	wantValue(t, source, "n.append('source')", "")
	must(t, source.Close())
	wantValue(t, forks[0], "n.append(2); file.write_text('first'); n", "[1, 2]")
	wantValue(t, forks[1], "n, file.read_text()", "([1], 'source')")
}

func (s *suite) pauseKeepsCommand(t *testing.T, sandbox *cellar.Sandbox) {
	wantValue(t, sandbox, "kept = 1", "")
	command, err := sandbox.Start(t.Context(), "until [ -e go ]; do sleep 0.01; done; echo went")
	must(t, err)
	must(t, sandbox.Pause(t.Context()))
	result := run(t, sandbox, "open('go', 'w').close(); kept")
	wantText(t, result, "1")
	if result.State != cellar.StateKept && s.outlives { // a cluster may free the whole pod
		if !strings.Contains(result.Hint, "until [ -e go ]") {
			t.Errorf("the dropped command is not named in %q", result.Hint)
		}
		return
	}
	if result, err = command.Wait(t.Context()); err != nil || result.Stdout != "went\n" {
		t.Errorf("the command gave %s (error: %v)", summarize(result), err)
	}
}

func (s *suite) pauseKeepsFunctions(t *testing.T) {
	ask := cellar.Function{Name: "ask", Call: func(context.Context, json.RawMessage) (any, error) { return 42, nil }}
	sandbox := s.open(t, cellar.Spec{Functions: []cellar.Function{ask}, Env: map[string]string{"GIVEN": "yes"}})
	wantValue(t, sandbox, "import os\ndef twice(): return 2 * ask()\ntwice()", "84")
	must(t, sandbox.Pause(t.Context()))
	result := run(t, sandbox, "twice(), os.environ['GIVEN']")
	if wantText(t, result, "(84, 'yes')"); result.State != cellar.StateKept && !s.picklesOnly() {
		t.Errorf("a pause shows in %s", summarize(result))
	}
}

func (s *suite) rollBackWorkspace(t *testing.T) {
	manager := manage(t, s.newBackend(t), cellar.Config{WorkspaceDir: t.TempDir()})
	sandbox := openKey(t, manager, "key", cellar.Spec{})
	write(t, sandbox, "a", "first")
	snapshot, err := sandbox.Snapshot(t.Context(), "")
	must(t, err)
	write(t, sandbox, "a", "second")
	write(t, sandbox, "b", "new")
	must(t, sandbox.Pause(t.Context()))
	wantFile(t, sandbox, "a", "second")
	must(t, sandbox.Rollback(t.Context(), snapshot.ID))
	wantValue(t, sandbox, "import os\nos.listdir(), open('a').read()", "(['a'], 'first')")

	must(t, sandbox.Pause(t.Context()))
	path, err := manager.WorkspacePath("key")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(path, "a"), []byte("the host's"), 0o600))
	if snapshot, err = sandbox.Snapshot(t.Context(), ""); err != nil || !sandbox.Info().Paused {
		t.Fatalf("a snapshot gave %v, or left the sandbox running", err)
	}
	must(t, sandbox.Rollback(t.Context(), snapshot.ID))
	wantFile(t, sandbox, "a", "the host's")
}

func (s *suite) rollBackWithoutRoom(t *testing.T) {
	if s.outlives {
		t.Skip("a cluster finds out only as it restores")
	}
	large := s.open(t, cellar.Spec{})
	wantValue(t, large, "import os\nopen('large', 'wb').write(os.urandom(20 << 20))", "20971520")
	snapshot, err := large.Snapshot(t.Context(), "")
	must(t, err)
	small := s.open(t, cellar.Spec{Limits: cellar.Limits{Disk: 16 << 20}})
	wantValue(t, small, "kept = 1", "")
	wantError(t, "a rollback to more than the disk holds", small.Rollback(t.Context(), snapshot.ID), cellar.ErrDiskFull)
	wantValue(t, small, "kept", "1")
}

// A history starts with firstCell, and goes on with others, in which %d is a random number.
const firstCell = `import collections, os, pathlib, random
random.seed(1); seen = collections.Counter(); rows = []; steps = [lambda n: n]`

var pickledCells = []string{
	"rows.append(random.randrange(%d + 1)); rows",
	"seen[%d %% 5] += 1; sorted(seen.items())",
	"steps.append(lambda n, by=%d: n + by); [step(1) for step in steps]",
	"pathlib.Path(f'file{%d %% 3}').write_text(str(rows)); {name: open(name).read() for name in sorted(os.listdir()) if name != 'log'}",
	"rows = rows[%d %% 2:]; 1 / len(rows)",
}

const firstMemoryCell = `import concurrent.futures, itertools, sqlite3
numbers = (n * n for n in itertools.count()); log = open('log', 'w+')
db = sqlite3.connect(':memory:'); db.execute('create table t (n)')
pool = concurrent.futures.ThreadPoolExecutor(1); pool.submit(int).result()`

var memoryCells = []string{
	"next(numbers) + %d",
	"db.execute('insert into t values (%d)'); db.execute('select sum(n) from t').fetchone()",
	"log.write('%d '); log.seek(0); log.read()",
	"pool.submit(lambda: sum(rows) + %d).result()",
}

// entry is a cell of a history, with what it gave.
type entry struct{ code, outcome string }

func perform(t *testing.T, sandbox *cellar.Sandbox, code string) entry {
	t.Helper()
	result := run(t, sandbox, code)
	if result.Error != nil {
		return entry{code, result.Error.Name}
	}
	return entry{code, string(result.Status) + " " + result.Text}
}

func (s *suite) randomHistory(t *testing.T) {
	config, first, cells := cellar.Config{}, firstCell, pickledCells
	if !s.outlives {
		config.StateDir = t.TempDir()
	}
	if !s.picklesOnly() {
		first, cells = first+"\n"+firstMemoryCell, slices.Concat(cells, memoryCells)
	}
	manager := manage(t, s.newBackend(t), config)
	sandbox, _, err := manager.Open(t.Context(), "", cellar.Spec{})
	must(t, err)
	defer func() { must(t, sandbox.Close()) }()

	random := rand.New(rand.NewPCG(15, 1))
	history := []entry{perform(t, sandbox, first)}
	var told []string
	compare := func() {
		unbroken := s.open(t, cellar.Spec{})
		for _, was := range history {
			if now := perform(t, unbroken, was.code); now != was {
				t.Fatalf("%s\ngave %s, and in an unbroken kernel %s. The history:\n%s", was.code, was.outcome, now.outcome, strings.Join(told, "\n"))
			}
		}
		must(t, unbroken.Close())
	}
	var snapshot cellar.Snapshot
	var atSnapshot []entry
	breaks := slices.Repeat([]string{"pause", "fork", "crash", "snapshot", "rollback"}, 2)
	random.Shuffle(len(breaks), func(i, j int) { breaks[i], breaks[j] = breaks[j], breaks[i] })
	for _, what := range slices.Concat([]string{"snapshot"}, breaks[:5], []string{"restart"}, breaks[5:], []string{"end"}) {
		for range 1 + random.IntN(6) {
			code := fmt.Sprintf(cells[random.IntN(len(cells))], random.IntN(100))
			history, told = append(history, perform(t, sandbox, code)), append(told, code)
		}
		switch told = append(told, "-- "+what); what {
		case "pause":
			must(t, sandbox.Pause(t.Context()))
		case "fork":
			forks, err := sandbox.Fork(t.Context(), 1)
			must(t, err)
			must(t, sandbox.Close())
			sandbox = forks[0]
		case "crash":
			if s.has(cellar.FeatureRecovery) {
				must(t, sandbox.Checkpoint(t.Context()))
				wantStatus(t, run(t, sandbox, "rows.append('lost'); os.kill(os.getpid(), 11)"), cellar.StatusCrashed)
			}
		case "snapshot":
			snapshot, err = sandbox.Snapshot(t.Context(), "")
			must(t, err)
			atSnapshot = slices.Clone(history)
		case "rollback":
			compare()
			must(t, sandbox.Rollback(t.Context(), snapshot.ID))
			history = slices.Clone(atSnapshot)
		case "restart":
			must(t, manager.Close())
			manager = manage(t, s.newBackend(t), config)
			sandbox, err = manager.Get(t.Context(), sandbox.ID())
			must(t, err)
		}
	}
	compare()
}
