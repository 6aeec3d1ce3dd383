package native

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	if os.Getenv(doomedHostVariable) != "" {
		runDoomedHost()
	}
	os.Exit(m.Run())
}

func TestConformance(t *testing.T) {
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend { return start(t, Config{}) })
}

func TestFeatures(t *testing.T) {
	b, _ := bare(t)
	wanted := testenv.GuestFeatures + "isolation packages mounts workspaces network recovery memory_recovery memory_limit disk_limit process_limit"
	if b.cgroups.Controllers().CPU {
		wanted += " cpu_limit"
	}
	testenv.WantFeatures(t, b.Capabilities().Features, wanted)
}

func TestLibraries(t *testing.T) {
	packages := append(testenv.DataPackages(), "polars>=1.30,<2", `duckdb>=1.3,<2; python_version < "3.15"`, `duckdb>=2,<3; python_version >= "3.15"`,
		"scikit-learn>=1.6,<2", "plotly>=6,<8", "seaborn>=0.13,<1", "sympy>=1.13,<2")
	cellartest.TestLibraries(t, func(t *testing.T) cellar.Backend {
		return start(t, Config{Environment: cellar.Environment{Packages: packages}})
	}, "numpy", "pandas", "matplotlib", "pyarrow", "openpyxl", "polars", "duckdb", "sklearn", "scipy", "plotly", "seaborn", "sympy", "pip")
}

func start(t *testing.T, config Config) *backend {
	t.Helper()
	if config.Environment.Python == "" {
		config.Environment.Python = testenv.Python(t)
	}
	testenv.NeedNamespaces(t)
	b, err := New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return b.(*backend)
}

// bare returns a back end with nothing preloaded and no spares, under a manager.
func bare(t *testing.T) (*backend, *cellar.Manager) {
	t.Helper()
	b := start(t, Config{Environment: cellar.Environment{Preload: []string{}}, Spares: -1})
	return b, manage(t, b)
}

func manage(t *testing.T, b cellar.Backend) *cellar.Manager {
	manager := cellar.NewManager(b, cellar.Config{})
	t.Cleanup(func() {
		if err := manager.Close(); err != nil {
			t.Error(err)
		}
	})
	return manager
}

func open(t *testing.T, manager *cellar.Manager, spec cellar.Spec) *cellar.Sandbox {
	t.Helper()
	sandbox, _, err := manager.Open(t.Context(), "", spec)
	if err != nil {
		t.Fatal(err)
	}
	return sandbox
}

func run(t *testing.T, sandbox *cellar.Sandbox, code string) *cellar.Result {
	t.Helper()
	result, err := sandbox.Run(t.Context(), code)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// value runs a cell that must succeed, and returns its last expression.
func value(t *testing.T, sandbox *cellar.Sandbox, code string) string {
	t.Helper()
	result := run(t, sandbox, code)
	if result.Status != cellar.StatusOK {
		t.Fatalf("%s\n-> %s %+v %s", code, result.Status, result.Error, result.Hint)
	}
	return result.Text
}

// without returns an edit that takes the named steps out of a plan.
func without(names ...string) func([]step) []step {
	return func(steps []step) []step {
		return slices.DeleteFunc(steps, func(s step) bool { return slices.Contains(names, s.name) })
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got error %v, want one line with %q", err, part)
		}
	}
}
