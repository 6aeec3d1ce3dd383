package cgroup

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openTree(t testing.TB) *Tree {
	t.Helper()
	tree := Open()
	t.Cleanup(func() { must(t, tree.Close()) })
	if c := tree.Controllers(); !c.Memory || !c.Processes || !c.CPU {
		testenv.Unavailable(t, "cgroups: %s", c.Reason)
	}
	return tree
}

// start runs a shell script in a new Group, and returns once the shell has joined.
func start(t *testing.T, tree *Tree, l Limits, script string) (*Group, *exec.Cmd) {
	t.Helper()
	return startFor(t, tree, "", l, script)
}

func startFor(t *testing.T, tree *Tree, tenant string, l Limits, script string) (*Group, *exec.Cmd) {
	t.Helper()
	g, err := tree.New(tenant, l)
	must(t, err)
	files, err := g.JoinFiles()
	must(t, err)
	join := "set -e; "
	for i, f := range files {
		join += fmt.Sprintf("echo 0 >&%d; ", 3+i)
		defer func() { _ = f.Close() }()
	}
	cmd := exec.Command("/bin/sh", "-c", join+"echo joined; exec >/dev/null; "+script)
	cmd.ExtraFiles = files
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _ = g.Close(); _ = cmd.Wait() })
	_, err = bufio.NewReader(out).ReadString('\n')
	must(t, err)
	return g, cmd
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func wantPresent(t *testing.T, tree *Tree, name string, want bool) {
	t.Helper()
	for _, p := range tree.parents {
		if path := filepath.Join(p.path, name); anywhere.has(path) != want {
			t.Fatalf("%s: present is not %v", path, want)
		}
	}
}

func TestMemoryLimit(t *testing.T) {
	tree := openTree(t)
	for limit, kills := range map[int64]bool{16 << 20: true, 256 << 20: false, 0: false} {
		g, cmd := start(t, tree, Limits{Memory: limit}, "exec dd if=/dev/zero bs=48M count=1")
		if err := cmd.Wait(); (err != nil) != kills || (g.OOMKills() > 0) != kills {
			t.Errorf("limit %d: exit %v, %d kills", limit, err, g.OOMKills())
		}
	}
}

func TestProcessLimit(t *testing.T) {
	tree := openTree(t)
	for limit, fails := range map[int]bool{3: true, 20: false, 0: false} {
		_, cmd := start(t, tree, Limits{Processes: limit}, "for i in 1 2 3 4 5; do sleep 600 & done")
		if err := cmd.Wait(); (err != nil) != fails {
			t.Errorf("limit %d: exit %v", limit, err)
		}
	}
}

func TestCPULimit(t *testing.T) {
	tree := openTree(t)
	throttled := func(g *Group) bool { return g.number(tree.cpu, g.name+"/cpu.stat", "nr_throttled") > 0 }
	free, _ := start(t, tree, Limits{CPUs: float64(tree.cores)}, "while :; do :; done")
	limited, _ := start(t, tree, Limits{CPUs: 0.05}, "while :; do :; done")
	eventually(t, "throttling", func() bool { return throttled(limited) })
	eventually(t, "CPU time", func() bool { return free.CPUTime() > 100*time.Millisecond })
	if throttled(free) {
		t.Error("a group with every core was throttled")
	}
}

func TestUsageCountsMemory(t *testing.T) {
	g, _ := start(t, openTree(t), Limits{}, "dd if=/dev/zero bs=24M count=1 | sleep 600")
	eventually(t, "24 MiB in use", func() bool { memory := g.Memory(); return memory > 22<<20 && memory < 48<<20 })
}

func TestCloseKillsItsOwnProcessesOnly(t *testing.T) {
	tree := openTree(t)
	other, _ := start(t, tree, Limits{}, "exec sleep 600")
	g, _ := start(t, tree, Limits{Processes: 200}, "while :; do sleep 600 & sleep 0.01; done")
	eventually(t, "children", func() bool { return len(members(filepath.Join(tree.pids.path, g.name))) > 4 })
	must(t, g.Close())
	must(t, g.Close())
	wantPresent(t, tree, g.name, false)
	if len(members(filepath.Join(tree.pids.path, other.name))) != 1 {
		t.Error("a sibling's process was killed")
	}
	must(t, tree.Close())
	wantPresent(t, tree, "", false)
	if _, err := tree.New("", Limits{}); err == nil {
		t.Error("a closed Tree made a Group")
	}
}

func TestOpenSweepsAbandonedTreesOnly(t *testing.T) {
	live, dead := openTree(t), openTree(t)
	kept, _ := start(t, live, Limits{}, "exec sleep 600")
	_, orphan := start(t, dead, Limits{}, "exec sleep 600")
	// Closing the descriptors is all that the death of its process does to a Tree.
	dead.closed = true
	for _, p := range dead.parents {
		p.dir.close()
	}
	eventually(t, "the sweep", func() bool { must(t, Open().Close()); return !anywhere.has(dead.memory.path) })
	if err := orphan.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("the orphan ended with %v", err)
	}
	wantPresent(t, live, kept.name, true)
}

func TestBadLimitsLeaveNothing(t *testing.T) {
	tree := openTree(t)
	for _, l := range []Limits{{Memory: -1}, {Processes: -1}, {CPUs: -1}, {CPUs: 0.001}, {Processes: 1 << 30}} {
		if _, err := tree.New("", l); err == nil {
			t.Errorf("%+v was accepted", l)
		}
	}
	if left := anywhere.children(tree.pids.path); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestNamedCgroupWithSomeControllers(t *testing.T) {
	outer := openTree(t)
	g, err := outer.New("", Limits{})
	must(t, err)
	base := filepath.Join(outer.pids.path, g.name, "inner")
	must(t, os.Mkdir(base, 0o755))
	if outer.version == 2 {
		must(t, anywhere.write(filepath.Dir(base)+"/cgroup.subtree_control", "+pids"))
	}
	t.Setenv(baseVariable, base)
	tree := Open()
	defer func() { must(t, tree.Close()) }()
	if c := tree.Controllers(); !c.Processes || c.Memory || !strings.Contains(c.Reason, "memory") || filepath.Dir(tree.pids.path) != base {
		t.Fatalf("got %+v", c)
	}
	_, cmd := start(t, tree, Limits{Memory: 1 << 30, Processes: 1, CPUs: 0.5}, "sleep 0 & wait")
	if cmd.Wait() == nil {
		t.Error("the process limit did not hold")
	}
}

func TestOpenLeavesOtherProcessesWhereTheyAre(t *testing.T) {
	outer := openTree(t)
	g, _ := start(t, outer, Limits{}, "exec sleep 600")
	base := filepath.Join(outer.pids.path, g.name)
	t.Setenv(baseVariable, base)
	tree := Open()
	defer func() { must(t, tree.Close()) }()
	if len(members(base)) != 1 || anywhere.has(filepath.Join(base, hostLeaf)) {
		t.Error("a process was moved")
	}
	// Only v1 lets a cgroup have both processes and children with limits.
	if c := tree.Controllers(); c.Processes != (outer.version == 1) || (!c.Processes && !strings.Contains(c.Reason, "Delegate=yes")) {
		t.Errorf("got %+v", c)
	}
}

func TestWithoutCgroupsGroupsDoNothing(t *testing.T) {
	t.Setenv(baseVariable, t.TempDir())
	tree := Open()
	if c := tree.Controllers(); c.Version != 0 || c.Memory || !strings.Contains(c.Reason, baseVariable) {
		t.Fatalf("got %+v", c)
	}
	g, cmd := start(t, tree, Limits{Memory: 1, Processes: 1}, "sleep 0 & wait")
	must(t, cmd.Wait())
	if g.Memory() != 0 || g.CPUTime() != 0 || g.OOMKills() != 0 {
		t.Error("usage is not zero")
	}
	must(t, tree.Close())
}

func TestParseMounts(t *testing.T) {
	const info = "1 0 0:1 /box /cg/c\\040pu rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n2 0 0:2 / /cg/two rw - cgroup2 none rw\n"
	for membership, want := range map[string]string{
		"3:cpu,cpuacct:/box/a\n": "/cg/c pu/a", "3:cpu,cpuacct:/boxed\n": "", "4:memory:/\n": "",
		"0::/a:b\n": "/cg/two/a:b", "0::/\n": "/cg/two", "0::/../outside\n": "",
	} {
		got := ""
		for _, m := range parseMounts(info, membership) {
			got += m.own
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", membership, got, want)
		}
	}
}

func BenchmarkNewAndJoinFiles(b *testing.B) {
	tree := openTree(b)
	for b.Loop() {
		g, err := tree.New("", Limits{Memory: 2 << 30, Processes: 256, CPUs: 0.5})
		must(b, err)
		files, err := g.JoinFiles()
		must(b, err)
		b.StopTimer()
		for _, f := range files {
			must(b, f.Close())
		}
		must(b, g.Close())
		b.StartTimer()
	}
}
