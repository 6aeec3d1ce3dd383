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

// It is too slow for the conformance suite, which every back end runs.
func TestChangesAmongMoreFoldersThanInotifyIsAskedFor(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	backend, err := local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})
	must(err)
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { must(manager.Close()) }()
	sandbox, _, err := manager.Open(t.Context(), "", cellar.Spec{})
	must(err)
	_, err = sandbox.Run(t.Context(), "import os\nfor n in range(4100): os.mkdir(f'd{n}')")
	must(err)
	id, err := sandbox.Watch(t.Context(), ".", true)
	must(err)
	result, err := sandbox.Run(t.Context(), "open('d0/a', 'w').close(); open('d4099/a', 'w').close()")
	must(err)
	changes, err := sandbox.Changes(t.Context(), id, 0)
	must(err)
	if len(result.Files) != 2 || len(changes) != 2 {
		t.Errorf("two new files gave %v and %v", result.Files, changes)
	}
}
