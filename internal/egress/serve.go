package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"time"
)

// Serve answers CONNECT and plain HTTP proxy requests on conn until either end
// is done, ctx ends or the proxy is closed. It closes conn before it returns.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	if p.open.Err() != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.open, cancel)()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	select {
	case p.slots <- struct{}{}:
		defer func() { <-p.slots }()
	default:
		turnAway(conn)
		return
	}
	watched := &watchedConn{conn, time.AfterFunc(p.silence, cancel), p.silence}
	defer watched.timer.Stop()
	serveRequests(ctx, watched, func(w http.ResponseWriter, r *http.Request) { p.route(ctx, w, r) })
}

// serveRequests returns when conn is closed, or a handler that took it over has returned.
func serveRequests(ctx context.Context, conn net.Conn, handle http.HandlerFunc) {
	done := make(chan struct{})
	hijacked := false // only the server's goroutine for conn uses it
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() {
				if hijacked {
					close(done)
				}
			}()
			handle(w, r)
		}),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if hijacked = state == http.StateHijacked; state == http.StateClosed {
				close(done)
			}
		},
		BaseContext:                  func(net.Listener) context.Context { return context.WithValue(ctx, sessionKey{}, ctx) },
		MaxHeaderBytes:               maxRequestHeader,
		ReadHeaderTimeout:            headerTimeout,
		IdleTimeout:                  keepAliveTimeout,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     silent(),
	}
	_ = server.Serve(&oneConn{conn}) // returns once it has handed conn to a goroutine
	<-done
}

// silent keeps what a guest sends out of the host's log.
func silent() *log.Logger { return log.New(io.Discard, "", 0) }

func turnAway(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = conn.Read(make([]byte, 4096)) // closing with the request unread could discard the answer
	writeStatus(conn, http.StatusServiceUnavailable, fmt.Sprintf("The sandbox has %d connections open already; close some", maxConnections))
}

func (p *Proxy) route(session context.Context, w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		p.tunnel(session, w, r)
		return
	}
	if r.URL.Scheme != "http" {
		http.Error(w, "This is a proxy: ask for a whole http:// URL, or use CONNECT for HTTPS.", http.StatusBadRequest)
		return
	}
	target, err := parseEndpoint(r.URL.Host, 80)
	switch {
	case err != nil:
		err = malformed(r.URL.Host, err)
	case p.preset != nil && target == endpoint{presetHost, 80}:
		err = p.preset.serve(w, r)
	case p.npm != nil && target == endpoint{npmHost, 80}:
		err = p.npm.serve(w, r)
	default:
		if err = p.admit(target); err == nil {
			err = p.forward(w, r, "http", target)
		}
	}
	if err != nil {
		status, message := p.report(target, err)
		http.Error(w, message, status)
	}
}

func (p *Proxy) admit(target endpoint) error {
	if p.policy.allows(target) {
		return nil
	}
	fix := "--allow-net " + target.pattern()
	if target.looksPrivate() {
		fix = "--allow-private " + target.String()
	}
	return refusal{target.pattern(), "it is not an allowed host; the operator can allow it with " + fix}
}

// oneConn is a listener with a single connection.
type oneConn struct{ conn net.Conn }

func (l *oneConn) Accept() (net.Conn, error) {
	conn := l.conn
	if l.conn = nil; conn == nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (*oneConn) Close() error   { return nil }
func (*oneConn) Addr() net.Addr { return &net.TCPAddr{} }

// watchedConn puts its timer off whenever a byte passes.
type watchedConn struct {
	net.Conn
	timer   *time.Timer
	silence time.Duration
}

func (c *watchedConn) Read(p []byte) (int, error)  { return c.passed(c.Conn.Read(p)) }
func (c *watchedConn) Write(p []byte) (int, error) { return c.passed(c.Conn.Write(p)) }
func (c *watchedConn) CloseWrite() error           { return closeWrite(c.Conn) }

func (c *watchedConn) passed(n int, err error) (int, error) {
	if n > 0 {
		c.timer.Reset(c.silence)
	}
	return n, err
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
