package client

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/cellar/cellar/internal/guest/wire"
)

// tunnel is a connection that a program in the sandbox made to one of the host's services, or the host to one of its ports.
type tunnel struct {
	call                        *call
	readDeadline, writeDeadline deadline

	reading sync.Mutex
	unread  []byte
	readErr error
	writing sync.Mutex
}

func newTunnel(call *call) *tunnel { return &tunnel{call: call} }

func (t *tunnel) Read(p []byte) (int, error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	for len(t.unread) == 0 && t.readErr == nil {
		f, err := t.call.next(t.readDeadline.passed())
		switch {
		case errors.Is(err, errAborted):
			return 0, os.ErrDeadlineExceeded
		case err != nil:
			t.readErr = net.ErrClosed
		case f.Kind == wire.Data:
			t.unread = f.Payload
		case f.Kind == wire.Done && wire.DecodeReply(f.Payload, nil) != nil:
			t.readErr = syscall.ECONNRESET
		default:
			t.readErr = io.EOF
		}
	}
	if len(t.unread) == 0 {
		return 0, t.readErr
	}
	n := copy(p, t.unread)
	t.unread = t.unread[n:]
	return n, nil
}

func (t *tunnel) Write(p []byte) (int, error) {
	t.writing.Lock()
	defer t.writing.Unlock()
	n, err := t.call.sendData(t.writeDeadline.passed(), p)
	if errors.Is(err, errAborted) {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (t *tunnel) CloseWrite() error { return t.call.send(wire.End, nil) }

func (t *tunnel) Close() error {
	t.call.release()
	return t.SetDeadline(time.Time{}) // which stops the timers
}

func (t *tunnel) SetDeadline(at time.Time) error {
	return errors.Join(t.SetReadDeadline(at), t.SetWriteDeadline(at))
}

func (t *tunnel) SetReadDeadline(at time.Time) error  { t.readDeadline.set(at); return nil }
func (t *tunnel) SetWriteDeadline(at time.Time) error { t.writeDeadline.set(at); return nil }
func (t *tunnel) LocalAddr() net.Addr                 { return &net.UnixAddr{Name: "host", Net: "guest"} }
func (t *tunnel) RemoteAddr() net.Addr                { return &net.UnixAddr{Name: "sandbox", Net: "guest"} }

// deadline is a moment that can be moved while something waits for it.
type deadline struct {
	mu      sync.Mutex
	channel chan struct{}
	expired bool
	timer   *time.Timer
}

func (d *deadline) passed() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.channel == nil {
		d.channel = make(chan struct{})
	}
	return d.channel
}

func (d *deadline) set(at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	if d.expired || d.channel == nil {
		d.channel, d.expired = make(chan struct{}), false
	}
	if at.IsZero() {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(time.Until(at), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.timer == timer {
			d.expired = true
			close(d.channel)
		}
	})
	d.timer = timer
}
