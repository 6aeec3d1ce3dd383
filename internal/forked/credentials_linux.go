package forked

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// maxPassed bounds the descriptors that wait for their frames. An honest guest leaves at most two.
const maxPassed = 4

// credentialedStream learns from the kernel which process first writes to it.
// After that it takes the descriptors that a guest sends along.
type credentialedStream struct {
	*net.UnixConn
	// Only the goroutine that reads uses these.
	identified bool
	passed     []*os.File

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
		return c.readWithFiles(p)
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

func (c *credentialedStream) readWithFiles(p []byte) (int, error) {
	var control [32]byte // Linux discards the descriptors that do not fit
	n, size, _, _, err := c.ReadMsgUnix(p, control[:unix.CmsgSpace(4)])
	if err != nil {
		CloseAll(c.passed)
		return 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:size])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			c.passed = append(c.passed, os.NewFile(uintptr(fd), "passed"))
		}
	}
	if len(c.passed) > maxPassed {
		CloseAll(c.passed)
		return 0, errors.New("it sent descriptors that nobody asked for")
	}
	return n, nil
}

// TakeFile implements [client.FileReceiver].
func (c *credentialedStream) TakeFile() (file *os.File) {
	if len(c.passed) > 0 {
		file, c.passed = c.passed[0], c.passed[1:]
	}
	return file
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
