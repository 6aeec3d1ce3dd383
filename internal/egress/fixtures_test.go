package egress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const patience = time.Minute

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// journal is a list that goroutines add to.
type journal struct {
	mu      sync.Mutex
	entries []string
}

func (j *journal) add(entry string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

// take returns and forgets the entries.
func (j *journal) take() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	entries := j.entries
	j.entries = nil
	return entries
}

// world is a made-up internet. Its addresses are only labels: its dialer
// connects to the test's own loopback servers and to nothing else.
type world struct {
	names                    sync.Map // host to []netip.Addr
	servers                  sync.Map // netip.AddrPort to a loopback address
	count                    byte
	lookups, dials, refusals journal
}

// public gives a server a name and port with a public address.
func (w *world) public(name string, port uint16, server net.Listener) netip.Addr {
	w.count++
	return w.place(name, netip.AddrPortFrom(netip.AddrFrom4([4]byte{11, 0, 0, w.count}), port), server)
}

// private gives a server a name and port with a loopback address.
func (w *world) private(name string, port uint16, server net.Listener) netip.Addr {
	w.count++
	return w.place(name, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, w.count}), port), server)
}

func (w *world) place(name string, at netip.AddrPort, server net.Listener) netip.Addr {
	known, _ := w.names.LoadOrStore(name, []netip.Addr{at.Addr()})
	address := known.([]netip.Addr)[0]
	w.servers.Store(netip.AddrPortFrom(address, at.Port()), server.Addr().String())
	return address
}

func (w *world) resolve(_ context.Context, host string) ([]netip.Addr, error) {
	w.lookups.add(host)
	if addresses, ok := w.names.Load(host); ok {
		return addresses.([]netip.Addr), nil
	}
	return nil, &net.DNSError{Err: "no such host", Server: "10.9.8.7:53"}
}

func (w *world) dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	w.dials.add(address.String())
	if server, ok := w.servers.Load(address); ok {
		return new(net.Dialer).DialContext(ctx, "tcp", server.(string))
	}
	return nil, fmt.Errorf("dial %s: %w", address, syscall.ECONNREFUSED)
}

func (w *world) newProxy(t *testing.T, config Config) *Proxy {
	t.Helper()
	config.Resolve, config.Dial = w.resolve, w.dial
	config.Refused = func(host, reason string) { w.refusals.add(host + ": " + reason) }
	proxy := must(New(config))(t)
	t.Cleanup(proxy.Close)
	return proxy
}

func (w *world) start(t *testing.T, config Config) *sandbox {
	return listen(t, w.newProxy(t, config))
}

func (w *world) wantRefusal(t *testing.T, parts ...string) {
	t.Helper()
	refusals := w.refusals.take()
	if len(refusals) == 0 || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(refusals[0], part) }) {
		t.Errorf("refusals = %q; want one with %q", refusals, parts)
	}
}

// sandbox is the guest's side of a proxy.
type sandbox struct {
	proxy   *Proxy
	address string
	client  *http.Client
	served  chan struct{} // one value each time Serve returns
}

// listen also checks, as the test ends, that Close makes every Serve return.
func listen(t *testing.T, proxy *Proxy) *sandbox {
	s := &sandbox{proxy: proxy, served: make(chan struct{}, 1000)}
	s.address = serveTCP(t, func(conn net.Conn) {
		proxy.Serve(context.Background(), conn)
		s.served <- struct{}{}
	}).Addr().String()
	t.Cleanup(proxy.Close)
	transport := &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: s.address}), DisableCompression: true}
	s.client = &http.Client{Transport: transport, Timeout: patience}
	return s
}

func serveTCP(t *testing.T, serve func(net.Conn)) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { serve(conn); _ = conn.Close() })
		}
	})
	t.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	return listener
}

func serveHTTP(t *testing.T, handler http.HandlerFunc) net.Listener {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener
}

func hello(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, "hello from ", r.Host) }

// do returns the status and the body. Headers are names and values in turn.
func (s *sandbox) do(t *testing.T, method, target string, headers ...string) (int, string) {
	t.Helper()
	request := must(http.NewRequestWithContext(t.Context(), method, target, nil))(t)
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	response := must(s.client.Do(request))(t)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(must(io.ReadAll(response.Body))(t))
}

// exchange is a raw connection to the proxy, after the head of its first answer.
type exchange struct {
	conn   *net.TCPConn
	rest   *bufio.Reader
	status string // "200 OK"
}

func (s *sandbox) open(t *testing.T, request string) *net.TCPConn {
	t.Helper()
	conn := must(net.Dial("tcp", s.address))(t).(*net.TCPConn)
	t.Cleanup(func() { _ = conn.Close() })
	must(0, conn.SetDeadline(time.Now().Add(patience)))(t)
	must(io.WriteString(conn, request))(t)
	return conn
}

func (s *sandbox) send(t *testing.T, request string) exchange {
	t.Helper()
	e := exchange{conn: s.open(t, request)}
	e.rest = bufio.NewReader(e.conn)
	line := must(e.rest.ReadString('\n'))(t)
	_, e.status, _ = strings.Cut(strings.TrimSpace(line), " ")
	for line != "\r\n" {
		line = must(e.rest.ReadString('\n'))(t)
	}
	return e
}

func connectTo(authority string) string {
	return "CONNECT " + authority + " HTTP/1.1\r\nHost: x\r\n\r\n"
}

func wait[T any](t *testing.T, what string, done <-chan T) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(patience):
		t.Fatalf("still waiting for %s", what)
	}
}

// run starts a real client with the proxy's variables, and none of this machine's settings.
func (s *sandbox) run(t *testing.T, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir, "PATH=" + os.Getenv("PATH"), "PIP_CONFIG_FILE=" + os.DevNull, "UV_NO_CONFIG=1"}
	for name, value := range s.proxy.Env("http://" + s.address) {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}
