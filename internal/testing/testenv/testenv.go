// Package testenv gives tests their interpreter and packages.
package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"testing"
)

// Python returns the path of an interpreter that may have no packages:
// $CELLAR_TEST_PYTHON, else python3 on PATH.
func Python(t testing.TB) string {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv("CELLAR_TEST_PYTHON"), "python3"))
	if err != nil {
		t.Fatalf("the tests need Python 3.10 or later on PATH or in CELLAR_TEST_PYTHON: %v", err)
	}
	return path
}

// DataPackages returns pinned requirements for the data libraries. Tests that
// pass exactly this list share one cached environment.
func DataPackages() []string {
	return []string{
		`numpy==2.5.5; python_version >= "3.15"`,
		`numpy==2.4.6; python_version >= "3.11" and python_version < "3.15"`,
		`numpy==2.2.6; python_version < "3.11"`,
		`pandas==3.1.2; python_version >= "3.11"`,
		`pandas==2.3.3; python_version < "3.11"`,
		`matplotlib==3.11.2; python_version >= "3.11"`,
		`matplotlib==3.10.7; python_version < "3.11"`,
		`pyarrow==27.0.0; python_version >= "3.11"`,
		`pyarrow==22.0.0; python_version < "3.11"`,
		`openpyxl==3.1.5`,
	}
}

// Unavailable ends a test that this machine cannot run. It skips, or fails
// when CELLAR_TEST_STRICT is set.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CELLAR_TEST_STRICT") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}
