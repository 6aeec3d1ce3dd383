//go:build unix

package vm

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// socketPair returns our end of a connection, and the one for QEMU.
func socketPair() (*net.UnixConn, *os.File, error) {
	syscall.ForkLock.RLock() // macOS cannot make them close-on-exec at once
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer func() { _ = ours.Close() }()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// rights is the message that passes a file over such a connection.
func rights(file *os.File) []byte { return syscall.UnixRights(int(file.Fd())) }
