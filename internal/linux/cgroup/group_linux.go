package cgroup

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// A Group is one sandbox's cgroup.
type Group struct {
	tree *Tree
	name string // never reused within the Tree
}

// New makes an empty Group. Limits whose controller the Tree lacks are ignored; any other that
// cannot be set is an error.
func (t *Tree) New(l Limits) (*Group, error) {
	if err := l.check(); err != nil {
		return nil, fmt.Errorf("cgroup: %w", err)
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.closed {
		return nil, errClosed
	}
	g := &Group{t, strconv.FormatUint(t.lastGroup.Add(1), 10)}
	if err := g.create(l); err != nil {
		return nil, errors.Join(fmt.Errorf("cgroup: %w", err), remove(t.parents, g.name, closeWait))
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

// Usage returns the bytes of memory in use and the CPU time spent so far, or zero for what is
// unknown. Memory leaves out cached files, which the kernel would drop before it killed anything.
func (g *Group) Usage() (memory int64, cpu time.Duration) {
	t := g.tree
	memory = g.number(t.memory, g.path("memory.usage_in_bytes", "memory.current"), "")
	for _, cache := range []string{"active_file", "inactive_file"} {
		memory -= g.number(t.memory, g.name+"/memory.stat", cache)
	}
	if t.version == 1 {
		cpu = time.Duration(g.number(t.cpuTime, g.name+"/cpuacct.usage", ""))
	} else {
		cpu = time.Duration(g.number(t.cpuTime, g.name+"/cpu.stat", "usage_usec")) * time.Microsecond
	}
	return max(memory, 0), cpu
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
func (g *Group) Close() error { return remove(g.tree.parents, g.name, closeWait) }
