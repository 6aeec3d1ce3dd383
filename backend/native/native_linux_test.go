package native

import (
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testenv"
)

func TestConformance(t *testing.T) {
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend { return start(t, Config{}) })
}

func TestLibraries(t *testing.T) {
	config := Config{Environment: cellar.Environment{Packages: testenv.DataPackages()}}
	cellartest.TestLibraries(t, func(t *testing.T) cellar.Backend { return start(t, config) }, "numpy", "pandas", "matplotlib", "pyarrow", "pip")
}

func start(t *testing.T, config Config) *backend {
	config.Environment.Python = testenv.Python(t)
	b, err := New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	return b.(*backend)
}
