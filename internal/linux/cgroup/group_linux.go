package cgroup

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A Group is one sandbox's cgroup.
type Group struct {
	tree  *Tree
	name  string // its path, never reused within the Tree
	leave func() error
}

// New makes an empty Group for a tenant. Limits whose controller the Tree lacks are ignored; any other that
// cannot be set is an error.
func (t *Tree) New(tenant string, l Limits) (*Group, error) {
	if err := l.check(); err != nil {
		return nil, fmt.Errorf("cgroup: %w", err)
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.closed {
		return nil, errClosed
	}
	above, err := t.joinTenant(tenant)
	if err != nil {
		return nil, fmt.Errorf("cgroup: %w", err)
	}
	g := &Group{t, above.name + "/" + strconv.FormatUint(t.lastGroup.Add(1), 10), sync.OnceValue(func() error { return t.leaveTenant(tenant) })}
	if err := g.create(l); err != nil {
		return nil, errors.Join(fmt.Errorf("cgroup: %w", err), g.Close())
	}
	return g, nil
}

func (g *Group) create(l Limits) error {
	for _, p := range g.tree.parents {
		if err := p.dir.mkdir(g.name); err != nil {
			return err
		}
	}
	return errors.Join(g.limitMemory(l.Memory), g.limitProcesses(l.Processes), g.limitCPU(l.CPUs))
}

// path locates one of the Group's files in its parent, given its names on v1 and v2.
func (g *Group) path(v1, v2 string) string { return g.name + "/" + g.tree.pick(v1, v2) }

// JoinFiles opens the files by which a single-threaded process joins the Group: it writes "0" to
// each. They carry this process's rights, whoever holds them, and can move other processes too, so
// they must be closed before untrusted code runs. With no usable cgroups there are none.
func (g *Group) JoinFiles() ([]*os.File, error) {
	t := g.tree
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.closed {
		return nil, errClosed
	}
	var files []*os.File
	for _, p := range t.parents {
		// Moving one thread skips a global lock, and the RCU wait that comes with it. v2 cannot.
		f, err := p.dir.file(g.path("tasks", "cgroup.procs"), unix.O_WRONLY)
		if err != nil {
			for _, opened := range files {
				_ = opened.Close()
			}
			return nil, fmt.Errorf("cgroup: %w", err)
		}
		files = append(files, f)
	}
	return files, nil
}

// OOMKills counts the Group's processes that the kernel has killed for lack of memory.
func (g *Group) OOMKills() int64 {
	return g.number(g.tree.memory, g.path("memory.oom_control", "memory.events"), "oom_kill")
}

// Memory returns the bytes in use, or zero if that is unknown. It leaves out cached files.
func (g *Group) Memory() int64 {
	t := g.tree
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.memory == nil || t.closed {
		return 0
	}
	return t.memory.dir.memoryHeld(g.name)
}

// CPUTime returns the time spent so far, or zero if that is unknown.
func (g *Group) CPUTime() time.Duration {
	if g.tree.version == 1 {
		return time.Duration(g.number(g.tree.cpuTime, g.name+"/cpuacct.usage", ""))
	}
	return time.Duration(g.number(g.tree.cpuTime, g.name+"/cpu.stat", "usage_usec")) * time.Microsecond
}

func (g *Group) number(p *parent, path, key string) int64 {
	g.tree.mu.RLock()
	defer g.tree.mu.RUnlock()
	if p == nil || g.tree.closed {
		return 0
	}
	return p.dir.number(path, key)
}

// Close kills the Group's processes and removes it, waiting up to 10 seconds for them to exit.
// It may be called again, also after the Tree is closed.
func (g *Group) Close() error {
	if err := remove(g.tree.parents, g.name, closeWait); err != nil {
		return err
	}
	_ = g.leave() // an empty cgroup that stays goes with the Tree
	return nil
}
