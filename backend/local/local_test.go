//go:build linux || darwin

package local_test

import (
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		backend, err := local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})
		if err != nil {
			t.Fatal(err)
		}
		return backend
	})
}
