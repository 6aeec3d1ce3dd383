package forked

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// credentialedStream learns from the kernel which process first writes to it.
// Plain reads discard any descriptors that a guest sends along.
type credentialedStream struct {
	*net.UnixConn
	identified bool

	mu     sync.Mutex
	sender *os.File
	taken  bool
}

func (c *credentialedStream) wantCredentials(on int) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var optionErr error
	err = raw.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, on) })
	return errors.Join(err, optionErr)
}

func (c *credentialedStream) Read(p []byte) (int, error) {
	if c.identified {
		return c.UnixConn.Read(p)
	}
	c.identified = true
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred)) // which leaves no room for descriptors
	n, size, _, _, err := c.ReadMsgUnix(p, control)
	if err != nil || n == 0 {
		return 0, io.EOF
	}
	if messages, err := unix.ParseSocketControlMessage(control[:size]); err == nil && len(messages) == 1 {
		if credentials, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
			c.keepSender(int(credentials.Pid))
		}
	}
	return n, c.wantCredentials(0)
}

func (c *credentialedStream) keepSender(pid int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.taken {
		return
	}
	if fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK); err == nil {
		c.sender = os.NewFile(uintptr(fd), "supervisor")
	}
}

func (c *credentialedStream) takeSender() *os.File {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken = true
	return c.sender
}
