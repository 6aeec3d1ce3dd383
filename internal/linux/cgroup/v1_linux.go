package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// v1Controllers lists the controllers of a v1 mount that Cellar uses.
func (m mount) v1Controllers() []string {
	if m.version != 1 {
		return nil
	}
	return slices.DeleteFunc([]string{"memory", "pids", "cpu", "cpuacct"}, func(name string) bool {
		return !slices.Contains(m.options, name)
	})
}

// attachV1 makes a parent below base in each hierarchy.
func (t *Tree) attachV1(mounts []mount, base func(mount) string) error {
	t.version = 1
	slots := map[string]**parent{"memory": &t.memory, "pids": &t.pids, "cpu": &t.cpu, "cpuacct": &t.cpuTime}
	var cause error
	for _, m := range mounts {
		controllers := m.v1Controllers()
		if len(controllers) == 0 {
			continue
		}
		p, err := newParent(base(m))
		if err != nil {
			cause = cmp.Or(cause, err)
			continue
		}
		t.parents = append(t.parents, p)
		for _, name := range controllers {
			*slots[name] = p
		}
	}
	if t.memory != nil {
		if err := prepareV1Memory(t.memory); err != nil {
			t.memory, cause = nil, err
		}
	}

	switch missing := t.missing(); {
	case missing == "":
		return nil
	case cause == nil:
		return fmt.Errorf("cgroup v1 is not mounted for %s; mount it, or boot with systemd.unified_cgroup_hierarchy=1", missing)
	default:
		return fmt.Errorf("cannot use cgroup v1 for %s (%w); run as root with a writable /sys/fs/cgroup, "+
			"or boot with systemd.unified_cgroup_hierarchy=1", missing, cause)
	}
}

// prepareV1Memory makes the settings that Groups inherit.
func prepareV1Memory(p *parent) error {
	if p.dir.number("memory.use_hierarchy", "") == 0 {
		return errors.New("memory.use_hierarchy is off, so sandboxes would escape this process's own limit")
	}
	// Without the OOM killer, a sandbox at its limit would hang.
	if p.dir.number("memory.oom_control", "oom_kill_disable") != 0 {
		if err := p.dir.write("memory.oom_control", "0"); err != nil {
			return err
		}
	}
	if !p.dir.has(v1SwapLimit) {
		return p.dir.write("memory.swappiness", "0")
	}
	return nil
}
