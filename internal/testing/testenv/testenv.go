// Package testenv gives tests their interpreter and packages.
package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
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

// Libraries returns the packages that the library cases need, and their modules.
func Libraries() (packages, modules []string) {
	packages = append(DataPackages(), "polars>=1.30,<2", `duckdb>=1.3,<2; python_version < "3.15"`, `duckdb>=2,<3; python_version >= "3.15"`,
		"scikit-learn>=1.6,<2", "plotly>=6,<8", "seaborn>=0.13,<1", "sympy>=1.13,<2", "tqdm>=4.66,<5", "pytest>=8,<10")
	return packages, strings.Fields("numpy pandas matplotlib pyarrow openpyxl polars duckdb sklearn scipy plotly seaborn sympy tqdm pytest pip IPython")
}
