package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

const (
	// writeTimeout is how long a supervisor may leave the connection unread.
	writeTimeout = 30 * time.Second
	// baseFrameLimit covers listings and tracebacks. A spec's limits add to it.
	baseFrameLimit = 32 << 20
	maxTunnels     = 256
)

// errTooManyTunnels is no fault of the guest's: a service may still be busy with tunnels that it has closed.
var errTooManyTunnels = errors.New("too many tunnels")

// conn runs many calls over one byte stream.
type conn struct {
	stream     io.ReadWriteCloser
	frameLimit atomic.Int64
	greeted    chan struct{}
	protocol   int    // the guest's, once greeted is closed
	leftOut    string // likewise
	// life ends, with the reason as its cause, when the connection does.
	life context.Context
	end  context.CancelCauseFunc

	writing sync.Mutex
	stalled *time.Timer

	mu      sync.Mutex
	calls   map[uint32]*call
	lastID  uint32
	tunnels int
	// services serves the tunnels that the guest opens, by name.
	services map[string]func(*tunnel)
}

func newConn(stream io.ReadWriteCloser) *conn {
	c := &conn{stream: stream, greeted: make(chan struct{}), calls: map[uint32]*call{}}
	c.life, c.end = context.WithCancelCause(context.Background())
	c.frameLimit.Store(baseFrameLimit)
	c.stalled = time.AfterFunc(writeTimeout, func() { c.fail(errors.New("it stopped reading")) })
	c.stalled.Stop()
	go func() { c.fail(c.read()) }()
	return c
}

func (c *conn) err() error { return context.Cause(c.life) }

func (c *conn) close(cause error) {
	c.end(cause)
	_ = c.stream.Close()
}

func (c *conn) fail(reason error) {
	if errors.Is(reason, io.EOF) || errors.Is(reason, io.ErrUnexpectedEOF) || errors.Is(reason, syscall.ECONNRESET) {
		reason = errors.New("its supervisor ended")
	}
	c.close(fmt.Errorf("%w: %v", cellar.ErrLost, reason)) //nolint:errorlint // callers must not take it for the end of a file
}

func (c *conn) read() error {
	reader := bufio.NewReaderSize(c.stream, 4096)
	greeted := false
	for {
		// The limit may be raised while this waits.
		if _, err := reader.Peek(1); err != nil {
			return err
		}
		f, err := c.readAffordable(reader)
		if err != nil {
			return err
		}
		if f.Call != 0 {
			if err = c.route(f); errors.Is(err, errTooManyTunnels) {
				err = c.write(wire.Frame{Kind: wire.Cancel, Call: f.Call}) // a supervisor always reads, so this is quick
			}
			if err != nil {
				return err
			}
			continue
		}
		var word wire.Greeting
		switch err := json.Unmarshal(f.Payload, &word); {
		case word.Error != "":
			return errors.New(wire.Printable(word.Error))
		case err != nil || f.Kind != wire.Done || greeted:
			return errors.New("it sent a malformed or second greeting")
		}
		greeted, c.protocol, c.leftOut = true, max(word.Protocol, 1), wire.Printable(word.LeftOut)
		close(c.greeted)
	}
}

// readAffordable is wire.Read, except that it skips a payload that its call may not hold, and leaves that nil.
func (c *conn) readAffordable(reader *bufio.Reader) (wire.Frame, error) {
	limit := int(c.frameLimit.Load())
	f, size, err := wire.Peek(reader, limit)
	if err != nil {
		return f, err
	}
	if c.affords(f, int64(size)) {
		return wire.Read(reader, limit)
	}
	if _, err := reader.Discard(wire.HeaderSize + size); err != nil {
		return f, err
	}
	return f, c.write(wire.GiveCredit(f.Call, size))
}

func (c *conn) affords(f wire.Frame, size int64) bool {
	if f.Kind != wire.Display && f.Kind != wire.Value && (f.Kind != wire.Outcome || size <= wire.ChunkSize) {
		return true
	}
	c.mu.Lock()
	target := c.calls[f.Call]
	c.mu.Unlock()
	// The manager keeps no more than one frame's worth of displays, however many come.
	if target == nil || target.reserve == nil || target.taken >= c.frameLimit.Load() {
		return true
	}
	if !target.reserve(size) {
		return false
	}
	target.taken += size
	return true
}

func (c *conn) route(f wire.Frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	target := c.calls[f.Call]
	if f.Kind != wire.Open {
		if target == nil {
			return nil // its caller has gone
		}
		return target.deliver(f)
	} else if receiver, ok := c.stream.(FileReceiver); ok && f.Call < wire.GuestCall {
		return deliverSocket(target, f, receiver.TakeFile())
	}
	serve := c.services[string(f.Payload)]
	if serve == nil || target != nil || f.Call < wire.GuestCall {
		return errors.New("it opened a tunnel that it may not have")
	}
	if c.tunnels >= maxTunnels {
		return errTooManyTunnels
	}
	c.tunnels++
	t := newTunnel(c.register(f.Call, streamBacklog))
	go func() {
		serve(t)
		_ = t.Close()
		c.mu.Lock()
		c.tunnels--
		c.mu.Unlock()
	}()
	return nil
}

// register adds a call. The caller holds mu.
func (c *conn) register(id uint32, backlog int) *call {
	added := &call{conn: c, id: id, backlog: backlog, credit: wire.Window, arrived: make(chan struct{}, 1), credited: make(chan struct{}, 1)}
	c.calls[id] = added
	return added
}

// start sends the frame that begins a call. The caller releases the call.
func (c *conn) start(first wire.Frame, backlog int, reserve func(int64) bool) (*call, error) {
	c.mu.Lock()
	for {
		if c.lastID = c.lastID%(wire.GuestCall-1) + 1; c.calls[c.lastID] == nil {
			break
		}
	}
	started := c.register(c.lastID, backlog)
	started.reserve = reserve
	c.mu.Unlock()
	if err := started.send(first.Kind, first.Payload); err != nil {
		started.release()
		return nil, err
	}
	return started, nil
}

func (c *conn) write(f wire.Frame) error { return c.writeWith(f, nil) }

// writeWith passes a file along with the frame, unless it is nil.
func (c *conn) writeWith(f wire.Frame, file *os.File) (err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.err(); err != nil {
		return err
	}
	c.stalled.Reset(writeTimeout)
	if sender, ok := c.stream.(FileSender); ok && file != nil {
		err = sender.WriteWithFile(f.Encode(), file)
	} else {
		_, err = c.stream.Write(f.Encode())
	}
	c.stalled.Stop()
	if err != nil {
		c.fail(io.EOF)
		return c.err()
	}
	return nil
}
