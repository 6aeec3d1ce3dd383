package server

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/jsonstream"
)

// streamPatience is less than the manager's wait for a stopped cell, which a blocked listener holds up.
const streamPatience = 10 * time.Second

// stream sends server-sent events. It writes no header before its first one,
// so that a call that cannot start still gets an error status.
type stream struct {
	hangUp    context.CancelFunc
	heartbeat time.Duration

	mu     sync.Mutex
	writer *pacedWriter
	beat   *time.Timer
	closed bool
	err    error
}

type streamKey struct{}

// openStream returns a context that carries the stream, and ends if the stream breaks.
func (x *exchange) openStream(ctx context.Context) (context.Context, *stream) {
	s := &stream{writer: &x.writer, heartbeat: x.server.heartbeat}
	s.writer.patience = min(s.writer.patience, streamPatience)
	ctx, s.hangUp = context.WithCancel(context.WithValue(ctx, streamKey{}, s))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beat = time.AfterFunc(s.heartbeat, func() { _ = s.send("", nil) })
	return ctx, s
}

func (s *stream) output(output cellar.Output) {
	_ = s.send(string(output.Kind), outputJSON(output))
}

// send is safe for concurrent use, also after the handler has returned.
func (s *stream) send(name string, data any) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return context.Canceled
	}
	if s.write(name, data) == nil {
		s.err = s.writer.FlushError()
	}
	if s.err != nil {
		s.hangUp()
		return s.err
	}
	s.beat.Reset(s.heartbeat)
	return nil
}

// write sends a comment if name is empty.
func (s *stream) write(name string, data any) error {
	if s.writer.status == 0 {
		s.writer.Header().Set("Content-Type", api.EventStream)
		s.writer.Header().Set("X-Accel-Buffering", "no")
		s.writer.WriteHeader(http.StatusOK)
	}
	if s.err == nil && name == "" {
		_, s.err = s.writer.Write([]byte(":\n\n"))
	} else if s.err == nil {
		s.err = jsonstream.Write(s.writer, "event: "+name+"\ndata: ", data, "\n\n")
	}
	return s.err
}

// close leaves the response to the handler alone, and reports whether it has begun.
func (s *stream) close() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.beat.Stop()
	s.hangUp()
	return s.writer.status != 0
}

// last sends the final event. It is not flushed, so that it leaves together with the end of the body.
func (s *stream) last(name string, data any) error {
	s.close()
	return s.write(name, data)
}
