package cgroup

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	v1SwapLimit = "memory.memsw.limit_in_bytes" // memory and swap together
	v2SwapLimit = "memory.swap.max"

	cpuPeriod = 100_000 // microseconds, as in every new cgroup
	minCPUs   = 0.01    // the kernel's least quota is a millisecond
)

// Limits bound all of a Group's processes together. Zero means unlimited.
type Limits struct {
	Memory    int64   // bytes, tmpfs files included; swap is not extra
	Processes int     // threads count too
	CPUs      float64 // cores' worth of time, at least 0.01
}

func (l Limits) check() error {
	switch {
	case l.Memory < 0:
		return fmt.Errorf("the memory limit %d is negative", l.Memory)
	case l.Processes < 0:
		return fmt.Errorf("the process limit %d is negative", l.Processes)
	case l.CPUs != 0 && l.CPUs < minCPUs, math.IsNaN(l.CPUs), math.IsInf(l.CPUs, 0):
		return fmt.Errorf("the CPU limit is %v; use a number from %v up", l.CPUs, minCPUs)
	}
	return nil
}

func (t *Tree) limitsSwap() bool {
	return t.memory.dir.has(t.pick(v1SwapLimit, v2SwapLimit))
}

// pick chooses between what v1 and v2 call a thing.
func (t *Tree) pick(v1, v2 string) string {
	if t.version == 1 {
		return v1
	}
	return v2
}

func (g *Group) limitMemory(bytes int64) error {
	t := g.tree
	if t.memory == nil || bytes == 0 {
		return nil
	}
	limit := strconv.FormatInt(bytes, 10)
	if err := t.memory.dir.write(g.path("memory.limit_in_bytes", "memory.max"), limit); err != nil {
		return err
	}
	err := t.memory.dir.write(g.path(v1SwapLimit, v2SwapLimit), t.pick(limit, "0"))
	if err != nil && !t.limitsSwap() {
		return nil // Controllers says so, if the machine has swap
	}
	return err
}

func (g *Group) limitProcesses(count int) error {
	if g.tree.pids == nil || count == 0 {
		return nil
	}
	return g.tree.pids.dir.write(g.name+"/pids.max", strconv.Itoa(count))
}

// limitCPU sets no quota that could never be reached. The Group still gets an equal share.
func (g *Group) limitCPU(cpus float64) error {
	t := g.tree
	if t.cpu == nil || cpus == 0 || (t.cores > 0 && cpus >= float64(t.cores)) {
		return nil
	}
	err := t.cpu.dir.write(g.path("cpu.cfs_quota_us", "cpu.max"), strconv.FormatFloat(cpus*cpuPeriod, 'f', 0, 64))
	if t.version == 1 && errors.Is(err, unix.EINVAL) {
		return nil // v1 refuses a quota above an ancestor's, and that tighter one binds the Group
	}
	return err
}
