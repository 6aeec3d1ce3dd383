package mcp

import (
	"context"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// session is a host's connection, in the revisions that have one. Over stdio, it is the process.
type session struct {
	ctx        context.Context
	cancel     context.CancelFunc
	connection *mcp.ServerSession

	// These are guarded by tools.mu.
	conversation *conversation // for calls that give no handle
	streams      int           // that the host holds open, which shows that it is still there
	requests     int           // in progress
	lastUsed     time.Time
}

// isIdle is false too while code that the session started goes on after its call was answered.
func (s *session) isIdle() bool {
	return s.streams+s.requests == 0 && (s.conversation == nil || s.conversation.users == 0)
}

// sessionOf returns the session that a request came in, or nil. The caller holds mu.
func (t *tools) sessionOf(connection *mcp.ServerSession) *session {
	id := connection.ID()
	if id == "" && !t.stdio {
		return nil
	}
	s := t.sessions[id]
	if s == nil {
		s = &session{connection: connection}
		s.ctx, s.cancel = context.WithCancel(t.stopping)
		t.sessions[id] = s
		go func() {
			_ = connection.Wait()
			t.endSession(id)
		}()
	}
	s.lastUsed = time.Now()
	return s
}

func (t *tools) trackSessions(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		t.mu.Lock()
		if s := t.sessionOf(request.GetSession().(*mcp.ServerSession)); s != nil {
			s.requests++
			defer func() {
				t.mu.Lock()
				defer t.mu.Unlock()
				s.requests, s.lastUsed = s.requests-1, time.Now()
			}()
		}
		t.mu.Unlock()
		return next(ctx, method, request)
	}
}

// listen counts a stream that the host has opened, until done.
func (t *tools) listen(id string) (done func()) {
	t.mu.Lock()
	s := t.sessions[id]
	t.mu.Unlock()
	count := func(streams int) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if s == nil {
			return
		}
		if s.streams += streams; s.conversation != nil {
			t.markEvictable(s.conversation)
		}
	}
	count(1)
	return func() { count(-1) }
}

// makeRoomForSession reports whether another session may start, after ending an abandoned one if need be.
func (t *tools) makeRoomForSession() bool {
	t.mu.Lock()
	if len(t.sessions) < t.bounds.MaxMCPSessions {
		t.mu.Unlock()
		return true
	}
	var oldest *session
	for _, s := range t.sessions {
		if s.isIdle() && time.Since(s.lastUsed) >= t.bounds.MCPAbandonedAfter && (oldest == nil || s.lastUsed.Before(oldest.lastUsed)) {
			oldest = s
		}
	}
	t.mu.Unlock()
	if oldest != nil {
		t.endSession(oldest.connection.ID())
		_ = oldest.connection.Close()
	}
	return oldest != nil
}

// endSession stops a session's calls. Its sandbox ends too if the host has relied on the
// session to find it. Otherwise the host may open a session for each call, and come back with the handle.
func (t *tools) endSession(id string) {
	t.mu.Lock()
	s := t.sessions[id]
	if s == nil {
		t.mu.Unlock()
		return
	}
	delete(t.sessions, id)
	s.cancel()
	c := s.conversation
	if c == nil || c.session != s {
		t.mu.Unlock()
		return
	}
	c.session = nil
	t.countUsers(c, 0)                                                 // which starts its clocks
	ends := c.visits > 1 && !c.named && !t.stdio && c.ctx.Err() == nil // when the process ends, close decides
	t.mu.Unlock()
	if ends {
		t.end(c)
	}
}
