package client

import (
	"encoding/binary"
	"errors"
	"net"
	"sync"

	"github.com/cellar/cellar/internal/guest/wire"
)

// streamBacklog is the most that a guest which keeps to its credit can leave
// waiting on a file or a tunnel.
const streamBacklog = 2 * wire.Window

var (
	errAborted = errors.New("the wait was given up")
	errDone    = errors.New("the guest has ended the call")
)

// call is one request or tunnel. One goroutine may receive while another sends.
type call struct {
	conn     *conn
	id       uint32
	backlog  int
	arrived  chan struct{}
	credited chan struct{}
	owed     int // credit that the receiver has yet to give back

	// reserve is asked before what a cell's kernel sends is taken in, and taken is how much it has allowed. The connection's reader uses them.
	reserve func(size int64) bool
	taken   int64

	mu     sync.Mutex
	queue  []wire.Frame
	queued int
	credit int
	done   bool         // nothing more will be sent or taken
	socket *net.TCPConn // the one that the guest has handed over, which ends with the call
}

func wake(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// deliver takes a frame from the connection's reader, which must never wait.
func (c *call) deliver(f wire.Frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case f.Kind == wire.Credit && len(f.Payload) == 4:
		c.credit = int(min(int64(c.credit)+int64(binary.BigEndian.Uint32(f.Payload)), wire.Window))
		wake(c.credited)
		return nil
	case c.queued > c.backlog || c.backlog == streamBacklog && len(f.Payload) > wire.ChunkSize:
		return errors.New("it sent more than it had credit for")
	case f.Kind == wire.Done:
		c.done = true
		wake(c.credited)
	}
	c.queue = append(c.queue, f)
	c.queued += f.Cost()
	wake(c.arrived)
	return nil
}

// next returns the call's next frame, errAborted if abort closes first, or why the connection ended.
func (c *call) next(abort <-chan struct{}) (wire.Frame, error) {
	for ended := false; ; {
		c.mu.Lock()
		if len(c.queue) > 0 {
			f := c.queue[0]
			c.queue[0] = wire.Frame{}
			c.queue = c.queue[1:]
			c.queued -= f.Cost()
			c.mu.Unlock()
			if c.owed += f.Cost(); c.owed >= wire.Window/4 && f.Kind != wire.Done {
				_ = c.conn.write(wire.GiveCredit(c.id, c.owed)) // a failure shows in the next wait
				c.owed = 0
			}
			return f, nil
		}
		done := c.done
		c.mu.Unlock()
		if ended {
			return wire.Frame{}, c.conn.err()
		}
		if done {
			return wire.Frame{}, errDone
		}
		select {
		case <-c.arrived:
		case <-abort:
			return wire.Frame{}, errAborted
		case <-c.conn.life.Done():
			ended = true // after what had already arrived
		}
	}
}

func (c *call) send(kind wire.Kind, payload []byte) error {
	return c.conn.write(wire.Frame{Kind: kind, Call: c.id, Payload: payload})
}

// sendData sends bytes as the guest gives credit for them, and counts those sent.
func (c *call) sendData(abort <-chan struct{}, data []byte) (sent int, err error) {
	for sent < len(data) {
		chunk := data[sent:min(len(data), sent+wire.ChunkSize)]
		c.mu.Lock()
		done, allowed := c.done, c.credit > 0
		if allowed {
			c.credit -= len(chunk) + wire.FrameCost
		}
		c.mu.Unlock()
		if done {
			return sent, errDone
		}
		if allowed {
			if err := c.send(wire.Data, chunk); err != nil {
				return sent, err
			}
			sent += len(chunk)
			continue
		}
		select {
		case <-c.credited:
		case <-abort:
			return sent, errAborted
		case <-c.conn.life.Done():
			return sent, c.conn.err()
		}
	}
	return sent, nil
}

// abandon forgets the call, and lets the guest carry it out.
func (c *call) abandon() {
	c.mu.Lock()
	c.done = true
	c.mu.Unlock()
	c.release()
}

// release forgets the call, and cancels it if the guest has not ended it.
func (c *call) release() {
	c.conn.mu.Lock()
	if c.conn.calls[c.id] == c {
		delete(c.conn.calls, c.id)
	}
	c.conn.mu.Unlock()
	c.mu.Lock()
	done, socket := c.done, c.socket
	c.done = true
	c.mu.Unlock()
	if socket != nil {
		go closeSocket(socket)
	}
	wake(c.credited)
	wake(c.arrived)
	if !done {
		_ = c.send(wire.Cancel, nil)
	}
}
