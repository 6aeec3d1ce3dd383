package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"
)

// hostLeaf is where the process goes so that its cgroup can have children with limits.
const hostLeaf = "cellar.host"

// vacating keeps one Tree from seeing the process halfway through another's move.
var vacating sync.Mutex

func (t *Tree) attachOwnV2(m mount) error {
	base := m.own
	if filepath.Base(base) == hostLeaf && base != m.point && !hasLimits(base) {
		base = filepath.Dir(base) // an earlier Tree made the move
	} else if keptBySystemd(m) {
		return fmt.Errorf("systemd has not delegated the cgroup %s; %s", base, delegationFix())
	}
	return t.attachV2(m, base)
}

func (t *Tree) attachV2(m mount, base string) error {
	t.version = 2
	slots := map[string]**parent{"memory": &t.memory, "pids": &t.pids, "cpu": &t.cpu}
	offered := slices.DeleteFunc(anywhere.words(base+"/cgroup.controllers"), func(name string) bool { return slots[name] == nil })

	if err := checkDelegated(m, base); err != nil {
		return err
	}
	if len(offered) > 0 {
		if err := vacate(base); err != nil {
			return fmt.Errorf("%w; %s", err, delegationFix())
		}
		p, err := newParent(base)
		if err != nil {
			return fmt.Errorf("%w; %s", err, delegationFix())
		}
		t.parents, t.cpuTime = []*parent{p}, p
		// One at a time, as a write that names several fails as a whole.
		for _, name := range offered {
			_ = anywhere.write(base+"/cgroup.subtree_control", "+"+name) // the next write needs it
			if p.dir.write("cgroup.subtree_control", "+"+name) == nil {
				*slots[name] = p
			}
		}
	}
	if missing := t.missing(); missing != "" {
		return fmt.Errorf("the cgroup %s was not given %s; set Delegate=cpu memory pids on its systemd unit "+
			"(for a user, with `sudo systemctl edit user@.service`)", base, missing)
	}
	return nil
}

// checkDelegated applies the kernel's rule: moving a process takes write access to the nearest
// cgroup that contains both ends of the move.
func checkDelegated(m mount, base string) error {
	if !anywhere.mayWrite(base) || !anywhere.mayWrite(base+"/cgroup.procs") {
		return fmt.Errorf("the cgroup %s is not writable; %s", base, delegationFix())
	}
	common := base
	for {
		if _, inside := below(common, m.own); inside {
			break
		}
		common = filepath.Dir(common)
	}
	if !anywhere.mayWrite(common + "/cgroup.procs") {
		return fmt.Errorf("this user may not move processes from %s to %s; start Cellar inside the delegated cgroup", m.own, base)
	}
	return nil
}

// vacate leaves base without processes of its own, which v2 demands of every parent but the root.
func vacate(base string) error {
	vacating.Lock()
	defer vacating.Unlock()
	members := anywhere.words(base + "/cgroup.procs")
	if len(members) == 0 || isRoot(base) {
		return nil
	}
	if self := strconv.Itoa(os.Getpid()); slices.ContainsFunc(members, func(pid string) bool { return pid != self }) {
		return fmt.Errorf("the cgroup %s holds other processes", base)
	}
	leaf := filepath.Join(base, hostLeaf)
	if err := anywhere.mkdir(leaf); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := anywhere.write(leaf+"/cgroup.procs", "0"); err != nil {
		_ = anywhere.rmdir(leaf)
		return err
	}
	// A child started just before the move has stayed behind.
	if len(anywhere.words(base+"/cgroup.procs")) > 0 {
		return fmt.Errorf("the cgroup %s holds other processes", base)
	}
	return nil
}

// isRoot is true of the machine's root cgroup, and not of a namespace's.
func isRoot(path string) bool { return !anywhere.has(path + "/cgroup.type") }

func hasLimits(path string) bool {
	return slices.ContainsFunc([]string{"memory.max", "memory.high", "memory.swap.max", "pids.max", "cpu.max"}, func(file string) bool {
		return anywhere.number(path+"/"+file, "") != 0 || slices.Equal(anywhere.words(path+"/"+file), []string{"0"})
	})
}

// keptBySystemd tells root what file permissions tell other users. In a unit that it has not
// delegated, systemd turns controllers off again, and the limits would silently go with them.
func keptBySystemd(m mount) bool {
	if os.Geteuid() != 0 || !anywhere.has("/run/systemd/system") {
		return false
	}
	for path := m.own; path != m.point; path = filepath.Dir(path) {
		if kind := filepath.Ext(path); kind == ".service" || kind == ".scope" {
			return !hasAttribute(path, "trusted.delegate") && !hasAttribute(path, "user.delegate")
		}
	}
	return false
}

func hasAttribute(path, name string) bool {
	_, err := unix.Getxattr(path, name, nil)
	return err == nil
}

func delegationFix() string {
	user := "--user "
	if os.Geteuid() == 0 {
		user = ""
	}
	return "start Cellar under `systemd-run " + user + "--scope -p Delegate=yes`, or set " + baseVariable + " to a delegated cgroup"
}
