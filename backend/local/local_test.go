//go:build linux || darwin

package local_test

import (
	"runtime"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	wanted := testenv.GuestFeatures + "snapshots packages workspaces"
	if runtime.GOOS == "linux" {
		wanted += " recovery"
	}
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		backend, err := local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})
		if err != nil {
			t.Fatal(err)
		}
		testenv.WantFeatures(t, backend.Capabilities().Features, wanted)
		return backend
	})
}
