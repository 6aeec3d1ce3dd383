package main

import (
	"context"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// reserve is the memory that a section leaves to the rest of the machine.
const reserve = 512 * mib

// room is the most that a section takes.
type room struct{ memory, processes, descriptors int64 }

func (r room) check() error {
	var files, processes unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	if err := unix.Getrlimit(unix.RLIMIT_NPROC, &processes); err != nil {
		return err
	}
	_, threads, _ := strings.Cut(readText("/proc/loadavg"), "/")
	pids := min(leadingNumber(readText("/proc/sys/kernel/pid_max")), int64(min(processes.Cur, 1<<30))) - leadingNumber(threads)
	for _, need := range []struct {
		what       string
		want, have int64
	}{
		{"MiB of memory", (r.memory + reserve) / mib, availableMemory() / mib},
		{"processes", r.processes, pids},
		{"open files", r.descriptors, int64(min(files.Max, 1<<30))},
	} {
		if need.want > need.have {
			return fmt.Errorf("it needs %d %s, and there is room for %d: make room, or lower -scale", need.want, need.what, need.have)
		}
	}
	return nil
}

// guardMemory ends the context before the machine runs out of memory.
func guardMemory(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for pause(ctx, 100*time.Millisecond) {
			if availableMemory() < reserve {
				cancel(fmt.Errorf("under %d MiB of memory were left: make room, or lower -scale", reserve/mib))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// availableMemory is the machine's, or what a container's or a unit's limit leaves of it.
func availableMemory() int64 {
	available := field(readText("/proc/meminfo"), "MemAvailable:") << 10
	for line := range strings.Lines(readText("/proc/self/cgroup")) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controller, own, _ := strings.Cut(line, ":")
		if controller != "" && controller != "memory" {
			continue
		}
		for group := path.Join("/sys/fs/cgroup", controller, own); strings.HasPrefix(group, "/sys/fs/cgroup"); group = path.Dir(group) {
			if limit := leadingNumber(readText(group+"/memory.max") + readText(group+"/memory.limit_in_bytes")); limit > 0 {
				available = min(available, limit-chargedMemory(group))
			}
		}
	}
	return available
}

// chargedMemory is what a cgroup holds, on v1 or v2, without the cached files that Linux can drop.
func chargedMemory(group string) int64 {
	stat := readText(group + "/memory.stat")
	cached := max(field(stat, "active_file ")+field(stat, "inactive_file "), field(stat, "total_active_file ")+field(stat, "total_inactive_file "))
	return leadingNumber(readText(group+"/memory.current")+readText(group+"/memory.usage_in_bytes")) - cached
}

// readText is empty for a file that is gone, as a process's or a cgroup's may be at any moment.
func readText(name string) string {
	content, _ := os.ReadFile(name)
	return string(content)
}

// field returns the number on the line that starts with prefix, or 0.
func field(text, prefix string) int64 {
	_, rest, _ := strings.Cut("\n"+text, "\n"+prefix)
	return leadingNumber(rest)
}

func leadingNumber(text string) int64 {
	for word := range strings.FieldsSeq(text) {
		number, _ := strconv.ParseFloat(word, 64) // Prometheus writes exponents
		return int64(min(number, 1<<62))
	}
	return 0
}
