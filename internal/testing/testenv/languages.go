package testenv

import (
	"os/exec"
	"testing"
)

// Runtimes ends a test unless this machine has what the kernels of all languages need.
func Runtimes(t testing.TB) {
	t.Helper()
	for _, program := range []string{"node", "tsc", "bash", "Rscript"} {
		if _, err := exec.LookPath(program); err != nil {
			Unavailable(t, "the test needs %s", program)
		}
	}
}
