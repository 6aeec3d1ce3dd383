package main

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Generations below this program, which starts nothing but one server at a time.
const (
	serverDepth = iota + 1
	launcherDepth
	templateDepth
	supervisorDepth
)

type process struct {
	pid, parent int
	name        string
	zombie      bool
	started     string // with the pid, it names one process for good
	depth       int
}

// adoptOrphans keeps what a killed server leaves among this program's descendants.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

func (p process) file(name string) string { return "/proc/" + strconv.Itoa(p.pid) + "/" + name }

func readProcess(pid int) (p process, ok bool) {
	p.pid = pid
	stat := readText(p.file("stat"))
	end := strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[end+1:])
	if len(fields) < 20 {
		return p, false
	}
	p.name = stat[strings.IndexByte(stat, '(')+1 : end]
	p.zombie, p.parent, p.started = fields[0] == "Z", int(leadingNumber(fields[1])), fields[19]
	return p, true
}

// descendants lists this program's, parents first. Ancestry is the only way by which it finds a process.
func descendants() []process {
	children := map[int][]process{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := readProcess(pid); ok {
				children[p.parent] = append(children[p.parent], p)
			}
		}
	}
	found := []process{{pid: os.Getpid()}}
	for i := 0; i < len(found); i++ {
		for _, child := range children[found[i].pid] {
			child.depth = found[i].depth + 1
			found = append(found, child)
		}
		delete(children, found[i].pid)
	}
	return found[1:]
}

// kill holds the process by a pidfd, and only then checks that it is the one
// that was listed and that it is ours, so that a reused pid is never signalled.
func (p process) kill() bool {
	fd, err := unix.PidfdOpen(p.pid, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	now, ok := readProcess(p.pid)
	return ok && now.started == p.started && !now.zombie && now.isOurs() && unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil
}

func (p process) isOurs() bool {
	for ok := true; ok; p, ok = readProcess(p.parent) {
		if p.parent == os.Getpid() {
			return true
		}
	}
	return false
}

// survivors lists the orphans that have not ended. No server may be running.
func survivors() []process {
	reapOrphans()
	return descendants()
}

// reapOrphans does what init would.
func reapOrphans() {
	for _, p := range descendants() {
		if p.zombie && p.depth == 1 {
			_, _ = unix.Wait4(p.pid, nil, unix.WNOHANG, nil)
		}
	}
}
