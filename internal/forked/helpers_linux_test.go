package forked_test

import (
	"os"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/testing/testenv"
	"github.com/cellar/cellar/internal/testing/trial"
)

var (
	manage      = trial.Manage
	open        = trial.Open
	run         = trial.Run
	value       = trial.Value
	eventually  = trial.Eventually
	wantError   = trial.WantError
	descendants = trial.Descendants
	isRunning   = trial.IsRunning
	cgroupsOf   = trial.CgroupsOf
	exists      = trial.Exists
	venvWith    = trial.VenvWith
)

func TestMain(m *testing.M) {
	if os.Getenv(doomedHostVariable) != "" {
		runDoomedHost()
	}
	os.Exit(m.Run())
}

type backend struct {
	cellar.Backend
	cellar.Warmer
	inner *forked.Backend
}

func start(t *testing.T, config native.Config) backend {
	t.Helper()
	if config.Environment.Python == "" {
		config.Environment.Python = testenv.Python(t)
	}
	testenv.NeedNamespaces(t)
	b, err := native.New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return backend{b, b.(cellar.Warmer), b.(interface{ Inner() *forked.Backend }).Inner()}
}

// bare returns a back end with nothing preloaded and no spares, under a manager.
func bare(t *testing.T) (backend, *cellar.Manager) {
	t.Helper()
	b := start(t, native.Config{Environment: cellar.Environment{Preload: []string{}}, Spares: -1})
	return b, manage(t, b)
}

func currentTemplate(b backend) *forked.Template {
	for _, template := range b.inner.Templates() {
		return template
	}
	return nil
}
