package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
)

// memoryHeld is what a cgroup and those below it hold, on v1 or v2, without the cached files that Linux would drop before it killed anything.
func (d dir) memoryHeld(path string) int64 {
	held, prefix := d.number(path+"/memory.current", ""), ""
	if held == 0 {
		held, prefix = d.number(path+"/memory.usage_in_bytes", ""), "total_"
	}
	stat := d.words(path + "/memory.stat")
	return max(0, held-after(stat, prefix+"active_file")-after(stat, prefix+"inactive_file"))
}

// after returns the number that follows key, or zero.
func after(words []string, key string) (number int64) {
	if at := slices.Index(words, key); at >= 0 && at+1 < len(words) {
		number, _ = strconv.ParseInt(words[at+1], 10, 64)
	}
	return number
}

// Room returns how much memory there is for this process and its Groups, and how much of that
// is still to be had: the least of the machine's and of each cgroup's above them. It needs no right to write there.
func (t *Tree) Room() (size, available int64) {
	machine := anywhere.words("/proc/meminfo")
	size, available = after(machine, "MemTotal:")<<10, after(machine, "MemAvailable:")<<10
	path := ownMemoryCgroup
	if t.memory != nil {
		path = func() string { return filepath.Dir(t.memory.path) }
	}
	for path := path(); path != "" && anywhere.has(path+"/cgroup.procs"); path = filepath.Dir(path) {
		limit := max(anywhere.number(path+"/memory.max", ""), anywhere.number(path+"/memory.limit_in_bytes", ""))
		if limit > 0 && limit < after(machine, "MemTotal:")<<10 {
			size, available = min(size, limit), min(available, limit-anywhere.memoryHeld(path))
		}
	}
	return size, available
}

var ownMemoryCgroup = sync.OnceValue(func() string { return ownCgroup("memory") })

// ownCgroup returns the folder of this process's cgroup for a controller, or "".
func ownCgroup(controller string) (path string) {
	mountinfo, _ := os.ReadFile("/proc/self/mountinfo")
	membership, _ := os.ReadFile("/proc/self/cgroup")
	for _, m := range parseMounts(string(mountinfo), string(membership)) {
		if slices.Contains(m.v1Controllers(), controller) || m.version == 2 && path == "" {
			path = m.own
		}
	}
	return path
}

// ReachedOwnLimit reports whether the Group has ever met its own memory limit. If not, a kill in it was for a limit above.
func (g *Group) ReachedOwnLimit() bool {
	t := g.tree
	if t.version == 2 {
		return g.number(t.memory, g.name+"/memory.events", "oom") > 0
	}
	// Newer kernels no longer count failures against the limit with swap, which is met first.
	peak, limit := g.number(t.memory, g.name+"/memory.max_usage_in_bytes", ""), g.number(t.memory, g.name+"/memory.limit_in_bytes", "")
	return limit > 0 && peak >= limit-capStep
}
