//go:build linux

package guest

import (
	"os/exec"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestPythonUnits(t *testing.T) {
	// The folder is the one that go test starts in, so Python finds cellar_guest there.
	command := exec.CommandContext(t.Context(), testenv.Python(t), "-B", "-m", "unittest", "discover", "-s", "testdata")
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
