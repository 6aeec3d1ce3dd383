package cgroup

import (
	"path/filepath"
	"testing"
	"time"
)

func TestTheCPUIsSharedByTenant(t *testing.T) {
	tree := openTree(t)
	const spin = "exec taskset -c $(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*$') sh -c 'while :; do :; done'"
	var many []*Group
	for range 12 {
		g, _ := startFor(t, tree, "many", Limits{}, spin)
		many = append(many, g)
	}
	one, _ := startFor(t, tree, "one", Limits{}, spin)
	spent := func() (total time.Duration) {
		for _, g := range many {
			total += g.CPUTime()
		}
		return total
	}
	eventually(t, "it spin", func() bool { return one.CPUTime() > 50*time.Millisecond })
	theirs, its := spent(), one.CPUTime()
	eventually(t, "CPU time", func() bool { return one.CPUTime() > its+200*time.Millisecond })
	if theirs, its = spent()-theirs, one.CPUTime()-its; theirs > 3*its {
		t.Errorf("on one core, twelve groups of one tenant got %v while another's got %v", theirs, its)
	}
}

func TestATenantsCapKillsOnlyItsOwn(t *testing.T) {
	tree := openTree(t)
	bystander, _ := startFor(t, tree, "other", Limits{}, "dd if=/dev/zero bs=48M count=1 | sleep 600")
	eventually(t, "its memory", func() bool { return tree.TenantMemory()["other"] > 44<<20 })
	const fill = "dd if=/dev/zero of=/dev/null bs=64M count=1; exec sleep 600"
	small, _ := startFor(t, tree, "capped", Limits{Memory: 16 << 20}, fill)
	eventually(t, "a kill for its own limit", func() bool { return small.OOMKills() > 0 })
	tree.CapTenant("capped", 32<<20)
	large, _ := startFor(t, tree, "capped", Limits{Memory: 1 << 30}, fill)
	eventually(t, "a kill for the tenant's cap", func() bool { return large.OOMKills() > 0 })
	if !small.ReachedOwnLimit() || large.ReachedOwnLimit() || bystander.OOMKills() > 0 {
		t.Errorf("own limits reached: %v and %v; the other tenant's kills: %d", small.ReachedOwnLimit(), large.ReachedOwnLimit(), bystander.OOMKills())
	}
	if size, available := tree.Room(); available <= 0 || available >= size {
		t.Errorf("%d of %d bytes are available", available, size)
	}
	must(t, small.Close())
	wantPresent(t, tree, filepath.Dir(large.name), true)
	must(t, large.Close())
	wantPresent(t, tree, filepath.Dir(large.name), false)
}
