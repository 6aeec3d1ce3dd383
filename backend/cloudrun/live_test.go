//go:build live

package cloudrun_test

import (
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/cloudrun"
	"github.com/cellar/cellar/cellartest"
)

// TestLive must run inside Cloud Run. docs/cloud.md says how.
func TestLive(t *testing.T) {
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		backend, err := cloudrun.New(t.Context(), cloudrun.Config{})
		if err != nil {
			t.Fatal(err)
		}
		return backend
	})
}
