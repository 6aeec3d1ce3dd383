//go:build extras

package native

import (
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// These are slow to install, so only make test-extras runs them. pandas is preloaded, and imports numexpr.
func TestExtraLibraries(t *testing.T) {
	extras := []string{"altair", "bokeh", "joblib", "numba", "numexpr", "psutil"}
	cellartest.TestLibraries(t, func(t *testing.T) cellar.Backend {
		return start(t, Config{Environment: cellar.Environment{Packages: append([]string{"pandas"}, extras...)}})
	}, extras...)
}
