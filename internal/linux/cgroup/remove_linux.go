package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// closeWait bounds how long a Close waits for killed processes to exit.
	closeWait = 10 * time.Second
	// killBatch bounds the descriptors that killing holds at once.
	killBatch = 64
)

// removers bounds the passes in progress. Linux removes one cgroup at a time,
// and each call that waits for it there would take a thread, which Go never ends.
var removers = make(chan struct{}, 2)

// remove kills what is in the named cgroup of each parent, or with no name in the parent itself,
// and removes it with everything below.
func remove(parents []*parent, name string, wait time.Duration) error {
	deadline := time.Now().Add(wait)
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		late := time.Now().After(deadline)
		var err error
		removers <- struct{}{}
		for _, p := range parents {
			err = cmp.Or(err, tryRemove(filepath.Join(p.path, name)))
		}
		<-removers
		if !errors.Is(err, unix.EBUSY) {
			return err
		}
		if late {
			return fmt.Errorf("cgroup: processes remain %v after they were killed: %w", wait, err)
		}
		time.Sleep(pause)
	}
}

// tryRemove makes one pass, and fails with EBUSY if processes have yet to exit.
func tryRemove(path string) error {
	if err := anywhere.rmdir(path); !errors.Is(err, unix.EBUSY) {
		return err
	}
	killMembers(path)
	for _, child := range anywhere.children(path) {
		_ = tryRemove(filepath.Join(path, child)) // a child that stays keeps path busy
	}
	return anywhere.rmdir(path)
}

func killMembers(path string) {
	if anywhere.write(path+"/cgroup.kill", "1") == nil {
		return
	}
	// v1, and v2 before Linux 5.14, take one signal a process. Stop forks, or they could keep ahead.
	_ = anywhere.write(path+"/pids.max", "0")
	for batch := range slices.Chunk(members(path), killBatch) {
		killListed(path, batch)
	}
}

// killListed pins each process before it checks that it is still a member, so that it never
// signals a stranger who was given the same pid.
func killListed(path string, pids []int) {
	pinned := map[int]int{}
	for _, pid := range pids {
		fd, err := unix.PidfdOpen(pid, 0)
		if err == nil {
			defer dir(fd).close()
			pinned[pid] = fd
		} else if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
			_ = unix.Kill(pid, unix.SIGKILL) // an old kernel, or a container's filter
		}
	}
	for _, pid := range members(path) {
		if fd, ok := pinned[pid]; ok {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
		}
	}
}

// members leaves out processes in PID namespaces that this one cannot see, which v2 lists as 0.
func members(path string) []int {
	var pids []int
	for _, word := range anywhere.words(path + "/cgroup.procs") {
		if pid, err := strconv.Atoi(word); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}
