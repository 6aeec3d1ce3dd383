package cgroup

import (
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// leaveProcesses caps all Groups together below the limits that this process
// shares with them. Each keeps to its own limit, but enough of them would take
// every pid, and a Go program that cannot start a thread dies.
func leaveProcesses(p *parent) error {
	ceiling := processCeiling(filepath.Dir(p.path))
	if ceiling == 0 {
		return nil
	}
	headroom := max(ceiling/8, min(ceiling/2, 128))
	return p.dir.write("pids.max", strconv.FormatInt(ceiling-headroom, 10))
}

// SharedProcesses finds the tightest limit on processes that this one is under, as in a container.
// It returns the file that counts them, and the limit, or "" if there is none. It needs no right to write there.
func SharedProcesses() (counter string, limit int64) {
	for path := ownCgroup("pids"); path != "" && anywhere.has(path+"/cgroup.procs"); path = filepath.Dir(path) {
		if most := anywhere.number(path+"/pids.max", ""); most > 0 && (limit == 0 || most < limit) {
			counter, limit = path+"/pids.current", most
		}
	}
	return counter, limit
}

// processCeiling is the tightest limit on processes in a cgroup, or 0 if none is known.
func processCeiling(path string) (ceiling int64) {
	bind := func(limit int64) {
		if limit > 0 && (ceiling == 0 || limit < ceiling) {
			ceiling = limit
		}
	}
	for ; anywhere.has(path + "/cgroup.procs"); path = filepath.Dir(path) {
		bind(anywhere.number(path+"/pids.max", ""))
	}
	bind(anywhere.number("/proc/sys/kernel/pid_max", ""))
	bind(anywhere.number("/proc/sys/kernel/threads-max", ""))
	var own unix.Rlimit
	if os.Geteuid() != 0 && unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil {
		bind(int64(own.Cur)) // infinity turns negative
	}
	return min(ceiling, 1<<22) // the most that pids.max takes
}
