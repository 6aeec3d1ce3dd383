package egress

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
)

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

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
	if upstream == nil {
		if _, err := io.WriteString(guest, established); err == nil {
			early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
			p.intercept(session, guest, bufio.NewReader(io.MultiReader(early, guest)), target)
		}
		return
	}
	abort := func() { _, _ = guest.Close(), upstream.Close() }
	defer abort()
	defer context.AfterFunc(session, abort)()
	if _, err := io.WriteString(guest, established); err != nil {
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

// connect dials nothing for a host that has secrets.
func (p *Proxy) connect(ctx context.Context, authority string) (endpoint, net.Conn, error) {
	target, err := parseEndpoint(authority, 0)
	if err == nil && target.port == 0 {
		err = errors.New("CONNECT needs a port")
	}
	if err != nil {
		return target, nil, malformed(authority, err)
	}
	if err := p.admit(target); err != nil || len(p.secretsFor(target)) > 0 {
		return target, nil, err
	}
	conn, err := p.dialer.dial(ctx, target)
	return target, conn, err
}

// forward relays one request. It follows no redirect: the client does, and is checked again.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, scheme string, target endpoint) (failure error) {
	usualPort := map[string]string{"http": ":80", "https": ":443"}[scheme]
	relay := httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host, request.Out.URL.Opaque = scheme, target.String(), ""
			request.Out.Host = strings.TrimSuffix(target.String(), usualPort)
			request.Out.URL.RawQuery = r.URL.RawQuery // ReverseProxy drops what it cannot parse
		},
		Transport:     p.transport,
		FlushInterval: -1,
		ErrorLog:      silent(),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { failure = err },
	}
	if secrets := p.secretsFor(target); len(secrets) > 0 {
		mask, err := fill(r.Header, secrets, target, scheme == "https" || slices.Contains(p.policy.private, target))
		if err != nil {
			return err
		}
		relay.ModifyResponse, w = mask.maskResponse, FinalOnly(w)
	}
	w.Header()["Content-Type"] = nil // or the server guesses one
	relay.ServeHTTP(KeepBody(w, r))
	return failure
}
