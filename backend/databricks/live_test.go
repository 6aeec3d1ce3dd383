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
		backend, err := databricks.New(t.Context(), databricks.Config{
			Host: os.Getenv("DATABRICKS_HOST"), Warehouse: os.Getenv("DATABRICKS_WAREHOUSE_ID"), Function: os.Getenv("CELLAR_DATABRICKS_FUNCTION"),
			Token: os.Getenv("DATABRICKS_TOKEN"), ClientID: os.Getenv("DATABRICKS_CLIENT_ID"), ClientSecret: os.Getenv("DATABRICKS_CLIENT_SECRET"),
		})
		must(t, err)
		return backend
	})
}
