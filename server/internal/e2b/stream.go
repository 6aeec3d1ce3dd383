package e2b

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// keepaliveInterval keeps proxies from closing a quiet stream.
const keepaliveInterval = 15 * time.Second

// stream is an answer that is sent piece by piece, from any goroutine.
type stream struct {
	// ctx ends when the client hangs up or stops taking the answer.
	ctx    context.Context
	hangUp context.CancelFunc

	mu     sync.Mutex
	writer http.ResponseWriter
	beat   *time.Timer
	err    error
}

// openStream sends the header, and first, at once. The caller closes the stream.
func (c *call) openStream(mediaType string, first, keepalive []byte) *stream {
	header := c.writer.Header()
	header.Set("Content-Type", mediaType)
	header.Set("X-Accel-Buffering", "no")
	c.writer.WriteHeader(http.StatusOK)
	s := &stream{writer: c.writer}
	s.ctx, s.hangUp = context.WithCancel(c.ctx)
	s.mu.Lock()
	s.beat = time.AfterFunc(keepaliveInterval, func() { s.send(keepalive) })
	s.mu.Unlock()
	s.send(first)
	return s
}

func (s *stream) send(piece []byte) {
	s.sendBy(func(w io.Writer) error {
		_, err := w.Write(piece)
		return err
	})
}

// sendBy sends all that write writes, with nothing in between.
func (s *stream) sendBy(write func(io.Writer) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	if s.err = write(s.writer); s.err == nil {
		s.err = http.NewResponseController(s.writer).Flush()
	}
	if s.err != nil {
		s.hangUp()
		return
	}
	s.beat.Reset(keepaliveInterval)
}

// close sends the last pieces, which leave together with the end of the body.
// It returns an error if the client has missed any piece.
func (s *stream) close(last ...[]byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beat.Stop()
	s.hangUp()
	err := s.err
	s.err = context.Canceled // for a keepalive that is already on its way
	for _, piece := range last {
		if err == nil {
			_, err = s.writer.Write(piece)
		}
	}
	return err
}
