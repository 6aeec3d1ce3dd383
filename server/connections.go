package server

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"

	"github.com/cellar/cellar/server/internal/web"
)

// connections holds a server to its caps. A connection is a stranger's until a request on it
// has shown a token, and the oldest of those gives way to a new one, so strangers keep nobody out.
type connections struct {
	bounds *web.Bounds

	mu        sync.Mutex
	open      map[net.Conn]*list.Element // to its place among the strangers, or nil
	strangers list.List
}

// begin is for [http.Server.ConnContext].
func (c *connections) begin(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open[conn] = c.strangers.PushBack(conn)
	if int64(len(c.open)) > c.bounds.MaxConnections || c.strangers.Len() > c.bounds.MaxStrangers {
		oldest := c.strangers.Remove(c.strangers.Front()).(net.Conn)
		delete(c.open, oldest)
		if secure, ok := oldest.(*tls.Conn); ok { // whose Close would wait to say goodbye
			oldest = secure.NetConn()
		}
		_ = oldest.Close()
	}
	return web.OnEnter(ctx, sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if place := c.open[conn]; place != nil {
			c.strangers.Remove(place)
			c.open[conn] = nil
		}
	}))
}

// change is for [http.Server.ConnState].
func (c *connections) change(conn net.Conn, state http.ConnState) {
	if state != http.StateClosed && state != http.StateHijacked {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if place := c.open[conn]; place != nil {
		c.strangers.Remove(place)
	}
	delete(c.open, conn)
}
