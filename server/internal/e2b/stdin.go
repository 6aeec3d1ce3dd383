package e2b

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/cellar/cellar/internal/api"
)

// stdin is a command's input. Unlike with io.Pipe, a sender can give up while the command does not read.
type stdin struct {
	pieces chan []byte
	closed chan struct{}
	once   sync.Once
	unread []byte
}

func newStdin() *stdin { return &stdin{pieces: make(chan []byte), closed: make(chan struct{})} }

func (s *stdin) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		select {
		case s.unread = <-s.pieces:
		case <-s.closed:
			return 0, io.EOF
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// send hands over all of piece or none of it.
func (s *stdin) send(ctx context.Context, piece []byte) error {
	select {
	case <-s.closed:
	default:
		select {
		case s.pieces <- piece:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-s.closed:
		}
	}
	return api.Invalid.Errorf("the command's stdin is closed: start another command")
}

// release ends the input, after what was sent. It does nothing to nil.
func (s *stdin) release() {
	if s != nil {
		s.once.Do(func() { close(s.closed) })
	}
}

type input struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

func (c *call) stdinOf(wanted selector) (*stdin, error) {
	command, err := c.runningCommand(wanted)
	if err != nil {
		return nil, err
	}
	if in := c.session.processOf(command).stdin; in != nil {
		return in, nil
	}
	return nil, api.Invalid.Errorf("the command takes no input: start it with stdin set to true")
}

func sendInput(c *call, request processRequest) (nothing, error) {
	if request.Input.PTY != nil {
		return nothing{}, errTerminals
	}
	in, err := c.stdinOf(request.Process)
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, in.send(c.ctx, request.Input.Stdin)
}

func closeStdin(c *call, request processRequest) (nothing, error) {
	in, err := c.stdinOf(request.Process)
	in.release()
	return nothing{}, err
}

// streamInput is sendInput for a stream of messages, of which the first names the command.
func streamInput(c *call) error {
	if err := c.requireType(streamType); err != nil {
		return err
	}
	var target selector
	for {
		text, err := readFrame(c.heldBody(), smallBody)
		if errors.Is(err, io.EOF) {
			return c.send(http.StatusOK, streamType, append(frame(0, nothing{}), endFrame(nil)...))
		}
		var message struct{ Start, Data *processRequest }
		if err == nil {
			err = parse(text, &message)
		}
		switch {
		case err != nil:
		case message.Start != nil:
			target = message.Start.Process
			_, err = c.stdinOf(target)
		case message.Data != nil:
			_, err = sendInput(c, processRequest{Process: target, Input: message.Data.Input})
		}
		if err != nil {
			return err
		}
	}
}
