package remote_test

import (
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	config := auto.Config{Backend: "native", Python: testenv.Python(t), Preload: []string{}}
	wanted := testenv.GuestFeatures + "isolation recovery memory_recovery memory_limit disk_limit process_limit"
	if why := testenv.ProbeNamespaces(config.Python); why != "" { // the wire is the same without isolation, which the suite then leaves out
		t.Logf("serving the local back end, because %s", why)
		config.Backend, wanted = "local", testenv.GuestFeatures
	}
	backend, err := auto.New(t.Context(), config)
	must(t, err)
	// The suite asks for more time than the defaults.
	listening := serve(t, backend, cellar.Limits{TTL: time.Hour})
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		dialled := dial(t, listening)
		testenv.WantFeatures(t, dialled.Capabilities().Features, wanted)
		return dialled
	})
}
