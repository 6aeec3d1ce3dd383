package kubernetes

import (
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func backendsOf(t *testing.T, image string) func(*testing.T) cellar.Backend {
	config := newNamespace(t).config()
	config.Environment = cellar.Environment{Image: image, Preload: []string{}}
	return func(t *testing.T) cellar.Backend {
		made, err := New(t.Context(), config)
		must(t, err)
		made.(*backend).network.decided = true // network_test.go covers the probe
		testenv.WantFeatures(t, made.Capabilities().Features, testenv.GuestFeatures+"isolation network secrets recovery memory_limit disk_limit process_limit cpu_limit")
		return made
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	cellartest.TestBackend(t, backendsOf(t, testenv.BareImage))
}

func TestLanguages(t *testing.T) {
	t.Parallel()
	cellartest.TestLanguages(t, backendsOf(t, testenv.BareImage), cellar.Bash) // the image has no other
}

func TestLibraries(t *testing.T) {
	t.Parallel()
	cellartest.TestLibraries(t, backendsOf(t, testenv.DataImage), "numpy", "pandas", "matplotlib", "pyarrow", "openpyxl", "pip")
}
