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

func TestLanguages(t *testing.T) {
	config := targets["runc"].config(t, testenv.BareImage)
	cellartest.TestLanguages(t, func(t *testing.T) cellar.Backend { return open(t, config) }, cellar.Bash) // the image has no other
}

func TestFeatures(t *testing.T) {
	b := open(t, targets["runc"].config(t, testenv.BareImage))
	testenv.WantFeatures(t, manage(t, b).Capabilities().Features,
		testenv.GuestFeatures+"snapshots isolation packages network secrets recovery memory_recovery memory_limit disk_limit process_limit cpu_limit")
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
