// Package stdin carries a command's input that comes in several requests.
package stdin

import (
	"context"
	"io"
	"sync"
)

// Pipe is a command's input. Unlike with [io.Pipe], a sender can give up while the command does not read.
type Pipe struct {
	pieces    chan []byte
	closed    chan struct{}
	closing   sync.Once
	errClosed error
	unread    []byte
}

// New returns a pipe that begins with first. Once it is closed, Send returns errClosed.
func New(first string, errClosed error) *Pipe {
	return &Pipe{pieces: make(chan []byte), closed: make(chan struct{}), errClosed: errClosed, unread: []byte(first)}
}

func (p *Pipe) Read(buffer []byte) (int, error) {
	for len(p.unread) == 0 {
		select {
		case p.unread = <-p.pieces:
		case <-p.closed:
			return 0, io.EOF
		}
	}
	n := copy(buffer, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// Send hands over all of piece or none of it.
func (p *Pipe) Send(ctx context.Context, piece []byte) error {
	select {
	case <-p.closed:
		return p.errClosed
	default:
	}
	select {
	case p.pieces <- piece:
		return nil
	case <-p.closed:
		return p.errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close ends the input, after what was sent. It does nothing to nil.
func (p *Pipe) Close() {
	if p != nil {
		p.closing.Do(func() { close(p.closed) })
	}
}
