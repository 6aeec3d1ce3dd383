//go:build live

package databricks_test

import (
	"os"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/databricks"
	"github.com/cellar/cellar/cellartest"
)

// TestLive uses a real warehouse, at the workspace's cost. docs/cloud.md says how.
func TestLive(t *testing.T) {
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		backend, err := databricks.New(t.Context(), databricks.Config{Function: os.Getenv("CELLAR_DATABRICKS_FUNCTION")})
		must(t, err)
		return backend
	})
}
