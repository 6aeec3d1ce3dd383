package cgroup

import (
	"os"
	"path/filepath"
	"testing"
)

func TestGroupsTogetherLeaveProcessesForTheHost(t *testing.T) {
	const ceiling = 40
	// An outer Tree's Group stands for the systemd unit or the container that Cellar runs in.
	outer := openTree(t)
	unit, err := outer.New("", Limits{Processes: ceiling})
	must(t, err)
	t.Setenv(baseVariable, filepath.Join(outer.pids.path, unit.name))
	tree := Open()
	t.Cleanup(func() { must(t, tree.Close()) })
	if !tree.Controllers().Processes {
		t.Fatal(tree.reason)
	}
	fill := func() int64 {
		_, cmd := start(t, tree, Limits{Processes: 2 * ceiling}, "while :; do sleep 600 & done")
		_ = cmd.Wait() // the shell gives up at the first fork that fails
		return unit.number(outer.pids, unit.name+"/pids.current", "")
	}
	if taken := fill(); taken > ceiling/2 || taken < ceiling/4 {
		t.Errorf("the Groups took %d of %d processes", taken, ceiling)
	}
	must(t, os.WriteFile(tree.pids.path+"/pids.max", []byte("max"), 0))
	if taken := fill(); taken < ceiling-1 {
		t.Errorf("the control took only %d", taken)
	}
}
