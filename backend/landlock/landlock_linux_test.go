package landlock

import (
	"os"
	"slices"
	"strings"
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

func TestLanguages(t *testing.T) {
	testenv.Runtimes(t)
	cellartest.TestLanguages(t, func(t *testing.T) cellar.Backend { return start(t, Config{}) },
		cellar.JavaScript, cellar.TypeScript, cellar.Bash, cellar.R)
}

func TestLibraries(t *testing.T) {
	packages, modules := testenv.Libraries()
	cellartest.TestLibraries(t, func(t *testing.T) cellar.Backend {
		return start(t, Config{Environment: cellar.Environment{Packages: packages}})
	}, modules...)
}

func TestFeatures(t *testing.T) {
	b, _ := bare(t)
	notes, capped := b.Capabilities().Notes, b.Controllers().Memory
	if !strings.HasPrefix(notes[cellar.FeatureDiskLimit], "soft") || strings.HasPrefix(notes[cellar.FeatureMemoryLimit], "soft") == capped {
		t.Errorf("doctor would not say which limits are soft: %v", notes)
	}
	testenv.WantFeatures(t, b.Capabilities().Features,
		testenv.GuestFeatures+"isolation packages mounts workspaces network secrets recovery memory_recovery memory_limit disk_limit process_limit snapshots")
}

func start(t *testing.T, config Config) *backend {
	t.Helper()
	if config.Environment.Python == "" {
		config.Environment.Python = testenv.Python(t)
	}
	testenv.NeedLandlock(t)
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
