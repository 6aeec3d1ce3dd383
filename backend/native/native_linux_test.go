package native

import (
	"slices"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
	"github.com/cellar/cellar/internal/testing/trial"
)

var (
	manage    = trial.Manage
	open      = trial.Open
	run       = trial.Run
	value     = trial.Value
	wantError = trial.WantError
	venvWith  = trial.VenvWith
	venvIn    = trial.VenvIn
)

func TestConformance(t *testing.T) {
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend { return start(t, Config{}) })
}

func TestLanguages(t *testing.T) {
	testenv.Runtimes(t)
	cellartest.TestLanguages(t, func(t *testing.T) cellar.Backend { return start(t, Config{}) },
		cellar.JavaScript, cellar.TypeScript, cellar.Bash, cellar.R)
}

func TestFeatures(t *testing.T) {
	b, _ := bare(t)
	wanted := testenv.GuestFeatures + "snapshots isolation packages mounts workspaces network secrets recovery memory_recovery memory_limit disk_limit process_limit"
	if b.Controllers().CPU {
		wanted += " cpu_limit"
	}
	testenv.WantFeatures(t, b.Capabilities().Features, wanted)
}

func TestLibraries(t *testing.T) {
	packages, modules := testenv.Libraries()
	cellartest.TestLibraries(t, func(t *testing.T) cellar.Backend {
		return start(t, Config{Environment: cellar.Environment{Packages: packages}})
	}, modules...)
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

// without returns an edit that takes the named steps out of a plan.
func without(names ...string) func([]step) []step {
	return func(steps []step) []step {
		return slices.DeleteFunc(steps, func(s step) bool { return slices.Contains(names, s.Name) })
	}
}
