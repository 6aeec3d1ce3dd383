package native

import (
	"runtime"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestOnlyTheSupervisorCanTrace(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the filter refuses ptrace to all")
	}
	// The cell tries PTRACE_SEIZE on a child of its own, and has a command do the same.
	const attempt = `code = """import ctypes, subprocess
child = subprocess.Popen(["sleep", "600"])
result = ctypes.CDLL(None).ptrace(0x4206, child.pid, 0, 0)
child.kill()"""
exec(code)
import sys
result, int(subprocess.check_output([sys.executable, "-c", code + "; print(result)"]))`
	b, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	check := func(when string) {
		if got := value(t, sandbox, attempt); got != "(-1, -1)" {
			t.Errorf("%s, ptrace gave %s", when, got)
		}
	}
	check("at first")
	if err := sandbox.Checkpoint(t.Context()); err != nil {
		t.Fatal(err)
	}
	run(t, sandbox, "import os; os.abort()")
	check("after a crash")
	if err := sandbox.Pause(t.Context()); err != nil {
		t.Fatal(err)
	}
	check("after a pause")
	b.EditPlan = without("lock_ptrace")
	if got := value(t, open(t, manager, cellar.Spec{}), attempt); got != "(0, 0)" {
		t.Errorf("with the lock off, ptrace gave %s", got)
	}
}

func TestLibrariesComeBackWithTheirThreads(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("processes cannot be captured here")
	}
	packages, _ := testenv.Libraries()
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Packages: packages}, Spares: -1}))
	sandbox := open(t, manager, cellar.Spec{})
	const work = `(frame.group_by("k").len().height, memory.execute("select sum(n) from t").fetchone()[0],
 stored.execute("select count(*) from t").fetchone()[0], int((ones @ ones).sum()),
 len(set(model.predict(points))), KMeans(3, n_init=1).fit(points).n_clusters)`
	const want = "(7, 499999500000, 5, 64000000, 2, 3)"
	got := value(t, sandbox, `import duckdb, numpy, os, polars
from sklearn.cluster import KMeans
frame = polars.DataFrame({"k": numpy.arange(500_000) % 7})
memory, stored = duckdb.connect(config={"threads": 3}), duckdb.connect("shop.duckdb")
memory.execute("create table t as select range as n from range(1000000)")
stored.execute("create table t as from range(5)")
ones, points = numpy.ones((400, 400)), numpy.arange(4000.0).reshape(-1, 1)
model = KMeans(2, n_init=1).fit(points)
`+work)
	// Each generation is made from the last, whose pages are mapped from the store.
	for generation := range 3 {
		if got != want {
			t.Fatalf("generation %d gave %s", generation, got)
		}
		forks, err := sandbox.Fork(t.Context(), 1)
		if err != nil {
			t.Fatal(err)
		}
		sandbox = forks[0]
		if got = value(t, sandbox, work); got != want {
			t.Fatalf("fork %d gave %s", generation, got)
		}
		if err := sandbox.Checkpoint(t.Context()); err != nil {
			t.Fatal(err)
		}
		run(t, sandbox, "os.abort()")
		got = value(t, sandbox, work)
	}
	if got != want {
		t.Errorf("the last crash left %s", got)
	}

	run(t, sandbox, `import sqlite3
draw = lambda: print(polars.Series(range(10**6)).sample(3).sum(), sqlite3.connect(":memory:").execute("select random()").fetchone()[0])
draw()`)
	forks, err := sandbox.Fork(t.Context(), 2)
	must(t, err)
	if first, second := strings.Fields(run(t, forks[0], "draw()").Stdout), strings.Fields(run(t, forks[1], "draw()").Stdout); first[0] == second[0] || first[1] == second[1] {
		t.Errorf("two forks drew %q and %q", first, second)
	}
}
