//go:build unix

package server

import "syscall"

// openFiles is this process's limit on descriptors.
func openFiles() int {
	limit := syscall.Rlimit{Cur: 1 << 30}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, 1<<30))
}
