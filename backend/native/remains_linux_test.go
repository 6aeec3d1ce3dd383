package native

import (
	"errors"
	"slices"
	"testing"

	"github.com/cellar/cellar"
)

func TestADeadSandboxIsClearedAwayThoughNobodyAsksForIt(t *testing.T) {
	b, manager := bare(t)
	abandoned := open(t, manager, cellar.Spec{})
	dead := currentTemplate(b)
	var cgroups []string
	for _, pid := range descendants(dead.launcher.Process.Pid) {
		cgroups = append(cgroups, cgroupsOf(pid)...)
	}
	dead.kill()
	eventually(t, "the death shows", func() bool { return !dead.alive() })
	open(t, manager, cellar.Spec{})
	eventually(t, "its cgroups are gone and its launcher is reaped", func() bool {
		return !slices.ContainsFunc(cgroups, exists) && dead.holders.Load() == 0
	})
	if _, err := abandoned.Run(t.Context(), "1"); !errors.Is(err, cellar.ErrLost) {
		t.Errorf("its user is told %v", err)
	}
}
