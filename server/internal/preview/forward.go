package preview

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	maxHeaders = 256 << 10
	// queueTime is how long a request waits for one of the sandbox's connections, as a page may ask for hundreds of modules at once.
	queueTime, queuePoll = 30 * time.Second, 20 * time.Millisecond
)

var (
	cookieDomain = regexp.MustCompile(`(?i);\s*domain\s*=[^;]*`)
	ownNames     = []string{"localhost", "127.0.0.1", "0.0.0.0", "::1", "::"}
	silent       = log.New(io.Discard, "", 0)
	buffers      = &bufferPool{sync.Pool{New: func() any { return new([bufferSize]byte) }}}
)

const bufferSize = 256 << 10

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte       { return b.pool.Get().(*[bufferSize]byte)[:] } //nolint:forcetypeassert // it holds nothing else
func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }

// Forward relays a request, or a WebSocket, over a connection of its own to a sandbox's port.
// The app sees host as its name. "" leaves a name below localhost as it is, and
// makes any other localhost:PORT, since development servers refuse names that they do not know.
func Forward(ctx context.Context, x *web.Exchange, port int, host string, dial func() (net.Conn, error)) (failure error) {
	if err := queue(ctx, x.HoldConnection); err != nil {
		return err
	}
	var conn net.Conn
	if err := queue(ctx, func() (err error) {
		conn, err = dial()
		return err
	}); err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	request, local := x.Request.WithContext(ctx), fmt.Sprint("localhost:", port)
	request.Body = io.NopCloser(x.Body)
	if host == "" {
		if host = local; strings.HasSuffix((&url.URL{Host: request.Host}).Hostname(), "."+localDomain) {
			host = request.Host
		}
	}
	relay := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetXForwarded()
			if r.In.Header.Get("X-Forwarded-Proto") == "https" {
				r.Out.Header.Set("X-Forwarded-Proto", "https")
			}
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery, r.Out.Host = "http", local, r.In.URL.RawQuery, host
			// Any other origin stays, so that the app's own check against other sites still works.
			if _, from, _ := strings.Cut(r.In.Header.Get("Origin"), "://"); from == r.In.Host && host != from {
				r.Out.Header.Set("Origin", "http://"+host)
			}
		},
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return conn, nil },
			DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaders,
		},
		ModifyResponse: func(response *http.Response) error {
			confine(response.Header, port)
			return nil
		},
		FlushInterval: -1, BufferPool: buffers, ErrorLog: silent,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, err error) {
			failure = api.PortClosed.Errorf("port %d gave no HTTP answer (%.200v): check the sandbox's server", port, err)
		},
	}
	x.Writer.Header()["Content-Type"] = nil // or net/http guesses one
	relay.ServeHTTP(egress.KeepBody(egress.FinalOnly(x.Writer), request))
	return failure
}

// queue tries again, for a while, as long as there is no room.
func queue(ctx context.Context, try func() error) error {
	err := try()
	for giveUp := time.Now().Add(queueTime); errors.Is(err, cellar.ErrFull) && ctx.Err() == nil && time.Now().Before(giveUp); err = try() {
		time.Sleep(queuePoll)
	}
	return err
}

// confine keeps a guest's answer from acting on the names around its own, or giving that away.
func confine(header http.Header, port int) {
	for i, cookie := range header["Set-Cookie"] {
		header["Set-Cookie"][i] = cookieDomain.ReplaceAllString(cookie, "")
	}
	header.Del("Clear-Site-Data")
	for _, order := range []string{"X-Accel-Redirect", "X-Sendfile", "X-Lighttpd-Send-File"} {
		header.Del(order) // a proxy in front would answer with one of its own files or routes
	}
	header.Set("Origin-Agent-Cluster", "?1") // which turns document.domain off
	header.Set("Referrer-Policy", "same-origin")
	if to, err := url.Parse(header.Get("Location")); err == nil && slices.Contains(ownNames, to.Hostname()) && to.Port() == strconv.Itoa(port) && !strings.HasPrefix(to.Path, "//") {
		to.Scheme, to.Host = "", ""
		header.Set("Location", "/"+strings.TrimPrefix(to.String(), "/"))
	}
}
