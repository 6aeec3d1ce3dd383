package native

import (
	"runtime"
	"strconv"
	"testing"

	"github.com/cellar/cellar"
)

// A test machine may have no more cores than a sandbox's share, so a variable stands in for a smaller or larger one.
func TestPoolsAreSizedByTheSandbox(t *testing.T) {
	const workers = "import multiprocessing\nwith multiprocessing.Pool() as pool: size = len(pool._pool)\nsize"
	share := strconv.Itoa(min(runtime.NumCPU(), 2))
	_, manager := bare(t)
	told := "import os\nint(os.environ['PYTHON_CPU_COUNT']), int(os.environ['SLURM_CPUS_ON_NODE'])"
	if got := value(t, open(t, manager, cellar.Spec{}), told); got != "("+share+", "+share+")" {
		t.Errorf("Python and DuckDB are told of %s cores, want %s", got, share)
	}
	environment := cellar.Environment{Preload: []string{}, Env: map[string]string{"PYTHON_CPU_COUNT": "5"}}
	manager = manage(t, start(t, Config{Environment: environment, Spares: -1}))
	if got := value(t, open(t, manager, cellar.Spec{}), workers); got != "5" {
		t.Errorf("a pool has %s workers, want 5", got)
	}
}
