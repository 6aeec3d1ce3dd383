package egress

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
)

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func TestOnlyAllowedNamesAreResolved(t *testing.T) {
	var w world
	w.public("a.test", 80, serveHTTP(t, hello))
	for _, allow := range [][]string{nil, {"b.test", "*.a.test", "a.test:8080"}} {
		s := w.start(t, Config{Allow: allow})
		if status, body := s.do(t, "GET", "http://a.test/"); status != 403 || !strings.Contains(body, "--allow-net a.test") {
			t.Errorf("GET: %d %s", status, body)
		}
		w.wantRefusal(t, "a.test: it is not an allowed host")
		if got := s.send(t, connectTo("a.test:22")).status; !strings.HasPrefix(got, "403 Cellar refused a.test:22") {
			t.Errorf("CONNECT: %s", got)
		}
		w.wantRefusal(t, "--allow-net a.test:22")
	}
	if seen := append(w.lookups.take(), w.dials.take()...); len(seen) > 0 {
		t.Errorf("refused names led to %v", seen)
	}
	if _, body := w.start(t, Config{Allow: []string{"a.test"}}).do(t, "GET", "http://A.Test./"); body != "hello from a.test" {
		t.Errorf("control: %s", body)
	}
}

func TestPrivateHostsMustBeListedExactly(t *testing.T) {
	var w world
	server := serveHTTP(t, hello)
	address := w.private("inner.test", 80, server)
	w.private("inner.test", 443, server)
	w.names.Store("alias.test", []netip.Addr{address})

	s := w.start(t, Config{Allow: []string{"*"}, AllowPrivate: []string{"inner.test:80"}})
	for _, target := range []string{"inner.test:443", "alias.test:80", address.String() + ":80", "[::ffff:" + address.String() + "]:80"} {
		if status, _ := s.do(t, "GET", "http://"+target); status != 403 || s.send(t, connectTo(target)).status[:3] != "403" {
			t.Errorf("%s is reached", target)
		}
		w.wantRefusal(t, "private", "--allow-private")
	}
	if dials := w.dials.take(); len(dials) > 0 {
		t.Errorf("dialled %v", dials)
	}
	if _, body := s.do(t, "GET", "http://inner.test/"); body != "hello from inner.test" {
		t.Errorf("control: %s", body)
	}
}

func TestSystemResolverAndDialer(t *testing.T) {
	port := serveHTTP(t, hello).Addr().(*net.TCPAddr).Port
	target := fmt.Sprint("localhost:", port)
	for want, config := range map[int]Config{403: {Allow: []string{target}}, 200: {AllowPrivate: []string{target}}} {
		if status, body := listen(t, must(New(config))(t)).do(t, "GET", "http://"+target); status != want {
			t.Errorf("%+v: %d %s", config, status, body)
		}
	}
}

func TestTheVettedAddressIsTheOneDialled(t *testing.T) {
	var w world
	outer := w.public("outer.test", 443, serveTCP(t, echo))
	inner := w.private("inner.test", 443, serveTCP(t, echo))
	dead := w.public("dead.test", 1, serveTCP(t, echo))
	proxy := w.newProxy(t, Config{Allow: []string{"*"}})
	answers := make(chan []netip.Addr, 2)
	answers <- []netip.Addr{inner, dead, outer}
	answers <- []netip.Addr{inner}
	proxy.dialer.resolve = func(context.Context, string) ([]netip.Addr, error) { return <-answers, nil }

	s := listen(t, proxy)
	for _, want := range []string{"200", "403"} {
		if got := s.send(t, connectTo("rebinds.test:443")).status; got[:3] != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if dials := w.dials.take(); !slices.Equal(dials, []string{dead.String() + ":443", outer.String() + ":443"}) {
		t.Errorf("dialled %v", dials)
	}
}

func TestEachRequestAndRedirectIsChecked(t *testing.T) {
	var w world
	w.public("b.test", 80, serveHTTP(t, hello))
	w.public("a.test", 80, serveHTTP(t, http.RedirectHandler("http://b.test/", http.StatusFound).ServeHTTP))
	if status, _ := w.start(t, Config{Allow: []string{"a.test"}}).do(t, "GET", "http://a.test/"); status != 403 {
		t.Errorf("status = %d", status)
	}
	w.wantRefusal(t, "b.test")
	if _, body := w.start(t, Config{Allow: []string{"a.test", "b.test"}}).do(t, "GET", "http://a.test/"); body != "hello from b.test" {
		t.Errorf("control: %s", body)
	}
}

func TestPlainRequestsPassUnchanged(t *testing.T) {
	var w world
	var seen journal
	w.public("a.test", 80, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen.add(fmt.Sprint(r.Method, " ", r.Host, r.RequestURI, " ", r.Header, " ", string(body)))
		w.WriteHeader(http.StatusTeapot)
	}))
	got := w.start(t, Config{Allow: []string{"a.test"}}).send(t, "POST http://a.test/a%2Fb?x=1;y=%zz HTTP/1.1\r\nHost: other.test\r\n"+
		"Authorization: mine\r\nProxy-Authorization: hop\r\nProxy-Connection: keep-alive\r\nContent-Length: 4\r\n\r\nbody")
	want := "POST a.test/a%2Fb?x=1;y=%zz map[Authorization:[mine] Content-Length:[4]] body"
	if requests := seen.take(); got.status[:3] != "418" || !slices.Equal(requests, []string{want}) {
		t.Errorf("%s; the server saw %q", got.status, requests)
	}
}

func TestStreamsAndUpgradesAreNotHeldBack(t *testing.T) {
	var w world
	w.public("a.test", 80, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		head := "HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\n"
		if r.Header.Get("Upgrade") == "echo" {
			head = "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n"
		}
		_, _ = io.WriteString(conn, head+"first\n")
		echo(conn)
		_ = conn.Close()
	}))
	s := w.start(t, Config{Allow: []string{"a.test"}})
	for _, headers := range []string{"", "Connection: Upgrade\r\nUpgrade: echo\r\n"} {
		e := s.send(t, "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n"+headers+"\r\n")
		if line := must(e.rest.ReadString('\n'))(t); line != "first\n" {
			t.Errorf("%s: read %q", e.status, line)
		}
		_ = e.conn.Close()
		wait(t, "Serve to return", s.served)
	}
}

func TestTunnelCarriesEarlyDataAndHalfClose(t *testing.T) {
	var w world
	w.public("a.test", 443, serveTCP(t, func(conn net.Conn) {
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
	}))
	s := w.start(t, Config{Allow: []string{"a.test"}})
	e := s.send(t, connectTo("a.test:443")+"early ")
	late := strings.Repeat("late", 1<<18)
	must(io.WriteString(e.conn, late))(t)
	must(0, e.conn.CloseWrite())(t)
	if got := string(must(io.ReadAll(e.rest))(t)); got != "early "+late {
		t.Errorf("got %d bytes: %.20q", len(got), got)
	}
	wait(t, "Serve to return", s.served)
}

func TestBadRequestsGoNowhere(t *testing.T) {
	var w world
	s := w.start(t, Config{Allow: []string{"*"}})
	requests := []string{"\x16\x03\x01 not HTTP\r\n\r\n", connectTo("a.test"), connectTo("/rpc"), connectTo("a.test:443/x"), connectTo("b.test@a.test:443"),
		"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\nX: " + strings.Repeat("x", maxRequestHeader+8192) + "\r\n\r\n"}
	for _, target := range []string{"/", "*", "https://a.test/", "file:///etc/hostname", "http:///x", "http:a.test", "http://2130706433/", "http://\u212a.test/"} {
		requests = append(requests, "OPTIONS "+target+" HTTP/1.1\r\nHost: a.test\r\n\r\n")
	}
	for _, host := range ambiguousHosts {
		requests = append(requests, connectTo(host+":443"))
	}
	for _, request := range requests {
		if got := s.send(t, request).status; got[0] != '4' {
			t.Errorf("%.60q: %s", request, got)
		}
	}
	if seen := append(w.lookups.take(), w.dials.take()...); len(seen) > 0 {
		t.Errorf("they led to %v", seen)
	}
}

func TestFailuresHideTheHostsAddresses(t *testing.T) {
	var w world
	w.public("down.test", 1, serveTCP(t, echo))
	w.public("wordy.test", 80, serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X", strings.Repeat("x", maxResponseHeader))
	}))
	s := w.start(t, Config{Allow: []string{"*"}})
	for host, cause := range map[string]string{"down.test": "the connection was refused", "unknown.test": "the name could not be resolved", "wordy.test": "the connection failed"} {
		if status, body := s.do(t, "GET", "http://"+host); status != 502 || body != "Cellar could not reach "+host+": "+cause+"\n" {
			t.Errorf("%d %s", status, body)
		}
	}
}

func TestConnectionsAreLimited(t *testing.T) {
	var w world
	w.public("a.test", 443, serveTCP(t, echo))
	s := w.start(t, Config{Allow: []string{"a.test"}})
	var last exchange
	for range maxConnections {
		if last = s.send(t, connectTo("a.test:443")); last.status[:3] != "200" {
			t.Fatal(last.status)
		}
	}
	if got := s.send(t, connectTo("a.test:443")).status; !strings.HasPrefix(got, "503 The sandbox has 128") {
		t.Errorf("one more: %s", got)
	}
	_ = last.conn.Close()
	wait(t, "the one turned away", s.served)
	wait(t, "the one closed", s.served)
	if got := s.send(t, connectTo("a.test:443")).status; got[:3] != "200" {
		t.Errorf("after one has closed: %s", got)
	}
}

func TestServeEndsWhileTheOtherSidesHang(t *testing.T) {
	for _, how := range []string{"silence", "context", "close"} {
		for _, request := range []string{"GET http://a.te", connectTo("a.test:80"), "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"} {
			var w world
			reached := make(chan struct{}, 1)
			w.public("a.test", 80, serveTCP(t, func(net.Conn) { reached <- struct{}{}; <-t.Context().Done() }))
			proxy := w.newProxy(t, Config{Allow: []string{"a.test"}})
			ctx, cancel := context.WithCancel(t.Context())
			end := map[string]func(){"context": cancel, "close": proxy.Close}[how]
			if end == nil {
				proxy.silence = 20 * time.Millisecond
			}
			guest, host := net.Pipe()
			served := make(chan struct{})
			go func() { proxy.Serve(ctx, host); close(served) }()
			_, _ = io.WriteString(guest, request)
			if end != nil {
				if strings.HasSuffix(request, "\n") {
					wait(t, "the server to be reached", reached)
				}
				end()
			}
			wait(t, "Serve to end by "+how, served)
			if _, err := guest.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
				t.Errorf("after %s the guest reads %v", how, err)
			}
			cancel()
		}
	}
}

func TestADialEndsWithItsConnection(t *testing.T) {
	started, ended := make(chan struct{}), make(chan error, 1)
	s := listen(t, must(New(Config{Allow: []string{"*"}, Resolve: func(ctx context.Context, _ string) ([]netip.Addr, error) {
		close(started)
		<-ctx.Done()
		ended <- ctx.Err()
		return nil, ctx.Err()
	}}))(t))
	conn := s.open(t, "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")
	wait(t, "the look-up", started)
	_ = conn.Close()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("the look-up ended with %v", err)
	}
}

func BenchmarkNew(b *testing.B) {
	config := Config{Allow: []string{"*.example.com"}, Index: &Index{URLs: []string{"https://index.test/simple"}}}
	for b.Loop() {
		must(New(config))(b).Close()
	}
}
