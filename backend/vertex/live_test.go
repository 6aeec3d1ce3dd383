//go:build live

package vertex_test

import (
	"os"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/vertex"
	"github.com/cellar/cellar/cellartest"
)

// TestLive uses the real service, at the project's cost. docs/cloud.md says how.
func TestLive(t *testing.T) {
	config := vertex.Config{Project: ownProject, Location: os.Getenv("CELLAR_VERTEX_LOCATION"), Engine: os.Getenv("CELLAR_VERTEX_ENGINE")}
	if config.Project == "" {
		t.Fatal("set GOOGLE_CLOUD_PROJECT")
	}
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		backend, err := vertex.New(t.Context(), config)
		must(t, err)
		return backend
	})
}
