package web

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// streamTimeout replaces Bounds.PieceTimeout in a stream, because running code waits for a slow client.
const streamTimeout = 10 * time.Second

// Stream is an answer that is sent piece by piece, from any goroutine. It writes
// no header before its first piece, so a call that cannot start still gets an error status.
type Stream struct {
	// Ctx ends when the client hangs up or stops reading.
	Ctx       context.Context
	hangUp    context.CancelFunc
	mediaType string
	heartbeat time.Duration

	mu      sync.Mutex
	writer  *Writer
	beat    *time.Timer
	stopped bool
	err     error
}

// Piece writes one part of a stream, with nothing in between.
type Piece func(io.Writer) error

// Bytes is a piece that is already encoded.
func Bytes(parts ...[]byte) Piece {
	return func(w io.Writer) error {
		_, err := w.Write(bytes.Join(parts, nil))
		return err
	}
}

// OpenStream returns a stream that sends keepalive while it is quiet. The caller calls Stop or Finish.
func (x *Exchange) OpenStream(mediaType string, keepalive []byte) *Stream {
	s := &Stream{writer: x.Writer, mediaType: mediaType, heartbeat: x.Site.Heartbeat}
	s.writer.timeout = min(s.writer.timeout, streamTimeout)
	s.Ctx, s.hangUp = context.WithCancel(x.Ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beat = time.AfterFunc(s.heartbeat, func() { _ = s.Send(Bytes(keepalive)) })
	return s
}

// Send writes and flushes a piece. It is safe to call after the handler has returned.
func (s *Stream) Send(piece Piece) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return context.Canceled
	}
	if s.write(piece) == nil {
		s.err = s.writer.FlushError()
	}
	if s.err != nil {
		s.hangUp()
		return s.err
	}
	s.beat.Reset(s.heartbeat)
	return nil
}

func (s *Stream) write(piece Piece) error {
	if s.writer.Status == 0 {
		s.writer.Header().Set("Content-Type", s.mediaType)
		s.writer.Header().Set("X-Accel-Buffering", "no")
		s.writer.WriteHeader(http.StatusOK)
	}
	if s.err == nil {
		s.err = piece(s.writer)
	}
	return s.err
}

// Stop makes later calls of Send fail, and reports whether the answer has begun.
func (s *Stream) Stop() (begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.beat.Stop()
	s.hangUp()
	return s.writer.Status != 0
}

// Finish stops the stream and writes its last piece, which leaves together with
// the end of the body. It fails if the client has missed any piece.
func (s *Stream) Finish(last Piece) error {
	s.Stop()
	return s.write(last)
}
