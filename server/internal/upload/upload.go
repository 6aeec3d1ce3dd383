// Package upload writes a request's body to a guest's file, for every protocol that the server speaks.
package upload

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// Write is [cellar.Sandbox.WriteFile], after which content is no longer read.
func Write(ctx context.Context, sandbox *cellar.Sandbox, name string, content io.Reader) error {
	loan := &loan{content: content}
	err := sandbox.WriteFile(ctx, name, loan)
	if failure := loan.end(); err != nil {
		return cmp.Or(failure, err) // the body's own error says more than its echo from a back end
	}
	return nil
}

// Malformed returns the problem for a body that could not be read.
func Malformed(err error) error {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem
	}
	return api.Invalid.Errorf("the upload is malformed or cut short (%.200v): send it again", err)
}

// Bounded is a reader that fails with Err beyond its Room.
type Bounded struct {
	io.Reader
	Room int64
	Err  error
}

func (b *Bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.Room -= int64(n); b.Room < 0 {
		return 0, b.Err
	}
	return n, err
}

// loan lends a reader to a back end, which may still be reading when it gives up.
type loan struct {
	mu      sync.Mutex
	content io.Reader
	failure error
}

func (l *loan) Read(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.content == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := l.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = Malformed(err) // so that nobody takes io.ErrUnexpectedEOF for a short last read
		l.failure = err
	}
	return n, err
}

// end takes the reader back, and returns why reading it failed, if it did.
func (l *loan) end() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.content = nil
	return l.failure
}
