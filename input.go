package cellar

import (
	"context"
	"io"
)

var errInputClosed = errorf(ErrInputClosed, "the command takes no more input: it has ended, its input was closed, or it was not started with its input open")

// inputPipe carries what is written to a [Process]. Unlike with [io.Pipe], a writer can give up while the process does not read.
type inputPipe struct {
	pieces chan []byte
	closed <-chan struct{}
	close  func()
	unread []byte
}

func newInputPipe() *inputPipe {
	open, close := context.WithCancel(context.Background())
	return &inputPipe{pieces: make(chan []byte), closed: open.Done(), close: close}
}

func (p *inputPipe) Read(buffer []byte) (int, error) {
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

// send hands over all of piece or none of it.
func (p *inputPipe) send(ctx context.Context, piece []byte) error {
	select {
	case <-p.closed:
		return errInputClosed
	default:
	}
	select {
	case p.pieces <- piece:
		return nil
	case <-p.closed:
		return errInputClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// watchedInput stops a command whose input fails, which must not take a part for the whole.
type watchedInput struct {
	io.Reader
	stop context.CancelCauseFunc
}

func (w *watchedInput) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader that wraps io.EOF has failed
		w.stop(errorf(errInput, "its input could not be read: %v", err))
	}
	return n, err
}
