package testenv

import (
	"fmt"
	"testing"

	"github.com/cellar/cellar/internal/hosted/checks"
)

// FailedChecks runs a back end's checks, of which there must be count, and returns a line for each failure.
func FailedChecks(t *testing.T, backend any, count int) (failures string) {
	t.Helper()
	ran := 0
	_ = checks.Run(t.Context(), backend.(checks.Checker), func(name string, err error) {
		if ran++; err != nil {
			failures += fmt.Sprintf("%s: %v\n", name, err)
		}
	})
	if ran != count {
		t.Errorf("%d checks ran, not %d; %s", ran, count, failures)
	}
	return failures
}
