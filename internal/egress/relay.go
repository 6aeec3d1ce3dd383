package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
)

// tunnel answers CONNECT. It goes by the session's context, as the request's ends at a half-close.
func (p *Proxy) tunnel(session context.Context, w http.ResponseWriter, r *http.Request) {
	guest, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	target, upstream, err := p.connect(session, r.RequestURI)
	if err != nil {
		status, message := p.report(target, err)
		writeStatus(guest, status, message)
		return
	}
	abort := func() { _, _ = guest.Close(), upstream.Close() }
	defer abort()
	defer context.AfterFunc(session, abort)()
	if _, err := io.WriteString(guest, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	pump := func(to net.Conn, from io.Reader) {
		if _, err := io.Copy(to, from); err != nil || closeWrite(to) != nil {
			abort()
		}
	}
	var sending sync.WaitGroup
	sending.Go(func() {
		pump(upstream, io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), guest))
	})
	pump(guest, upstream)
	sending.Wait()
}

func (p *Proxy) connect(ctx context.Context, authority string) (endpoint, net.Conn, error) {
	target, err := parseEndpoint(authority, 0)
	if err == nil && target.port == 0 {
		err = errors.New("CONNECT needs a port")
	}
	if err != nil {
		return target, nil, malformed(authority, err)
	}
	if err := p.admit(target); err != nil {
		return target, nil, err
	}
	conn, err := p.dialer.dial(ctx, target)
	return target, conn, err
}

// forward relays one plain request. It follows no redirect: the client does, and is checked again.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, target endpoint) (failure error) {
	relay := httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Host = target.String()
			request.Out.Host = strings.TrimSuffix(target.String(), ":80")
			request.Out.URL.RawQuery = r.URL.RawQuery // ReverseProxy drops what it cannot parse
		},
		Transport:     p.transport,
		FlushInterval: -1,
		ErrorLog:      silent(),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	w.Header()["Content-Type"] = nil // or the server guesses one
	relay.ServeHTTP(w, r)
	return failure
}
