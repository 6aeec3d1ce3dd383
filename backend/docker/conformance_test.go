package docker

import (
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	for name, target := range targets {
		t.Run(name, func(t *testing.T) {
			config := target.config(t, testenv.BareImage)
			cellartest.TestBackend(t, func(t *testing.T) cellar.Backend { return open(t, config) })
		})
	}
}

func TestLibraries(t *testing.T) {
	for _, name := range []string{"runc", "gvisor"} {
		t.Run(name, func(t *testing.T) {
			config := targets[name].config(t, testenv.DataImage)
			cellartest.TestLibraries(t, func(t *testing.T) cellar.Backend { return open(t, config) },
				"numpy", "pandas", "matplotlib", "pyarrow", "openpyxl", "pip")
		})
	}
}
