//go:build unix

package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// app shows what it was sent, and echoes after an upgrade.
const app = `import http.server, sys
class App(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers['Upgrade']:
            self.wfile.write(b'HTTP/1.1 101 Go on\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n')
            while data := self.rfile.read1():
                self.wfile.write(data)
            return
        if self.path == '/early':
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n')
            self.wfile.write(self.rfile.read(11))
            return
        body = self.rfile.read(int(self.headers['Content-Length'] or 0))
        self.send_response(200)
        self.send_header('Set-Cookie', 'a=1; Domain=example.net; Path=/')
        self.send_header('Location', f'http://127.0.0.1:{sys.argv[1]}/next')
        self.send_header('X-Accel-Redirect', '/internal')
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers['Host']} {self.headers['Origin']} {body}".encode())
    do_POST = do_GET
http.server.ThreadingHTTPServer(('127.0.0.1', int(sys.argv[1])), App).serve_forever()
`

func withGuests(t *testing.T, stateDir string) func(*setup) {
	return func(s *setup) {
		backend, err := local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})
		must(t, err)
		s.backend, s.manager.StateDir = backend, stateDir
	}
}

// withApp makes a sandbox that has the app, and finds a port for that, since the local back end shares this machine's.
func (r *rig) withApp() (sandbox string, port int) {
	sandbox = r.sandbox("{}")
	r.do("PUT "+sandbox+"/files/app.py", app).is(204)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(r.t, err)
	must(r.t, listener.Close())
	return sandbox, listener.Addr().(*net.TCPAddr).Port //nolint:forcetypeassert // it is TCP
}

func (r *rig) preview(sandbox string, port int, more string) (id, host string) {
	body := fmt.Sprintf(`{"port": %d, "command": "python3 app.py %[1]d"%s}`, port, more)
	made := parse[api.Preview](r.t, r.do("POST "+sandbox+"/previews", body).is(201).body)
	link, err := url.Parse(made.URL)
	must(r.t, err)
	return made.ID, link.Host
}

func TestAPreviewOpensUntilItIsRevoked(t *testing.T) {
	r := newRig(t, withGuests(t, ""), func(s *setup) { s.config.Hosts = []string{"*"} })
	sandbox, port := r.withApp()
	id, host := r.preview(sandbox, port, "")
	visitor := r.as("")
	page := visitor.do("POST /a//b?c=%zz", "sent", "Host", host).is(200, "/a//b?c=%zz "+host+" None b'sent'")
	if cookie := page.header.Get("Set-Cookie"); cookie != "a=1; Path=/" || !strings.Contains(host, ".localhost:") {
		t.Errorf("got the cookie %q from %s", cookie, host)
	}
	if order := page.header.Get("X-Accel-Redirect"); order != "" {
		t.Errorf("a proxy in front is told to serve %s", order)
	}
	if next := page.header.Get("Location"); next != "/next" {
		t.Errorf("the browser is sent to %s", next)
	}
	r.do("GET /v1/info", "", "Host", host).is(200, "/v1/info "+host) // the app, not the API
	r.do("GET /v1/info", "", "Origin", "http://"+host).fails(403, api.Forbidden)
	r.do("GET "+sandbox+"/previews", "").is(200, host)
	r.as("bob-token").do("DELETE "+sandbox+"/previews/"+id, "").fails(404, api.NotFound)
	r.do("POST "+sandbox+"/previews", `{"port": 1}`, "Host", "cellar.example.com").fails(501, api.Unsupported, "--preview-domain")

	r.do("POST "+sandbox+"/pause", "").is(204)
	visitor.do("GET /", "", "Host", strings.Replace(host, id, strings.Repeat("a", len(id)), 1)).is(404, "expired")
	r.do("GET "+sandbox, "").is(200, `"paused"`)
	upgraded := visitor.open("GET /", nil, "Host", host, "Connection", "Upgrade", "Upgrade", "websocket")
	defer func() { _ = upgraded.Body.Close() }()
	socket, ok := upgraded.Body.(io.ReadWriter)
	if !ok {
		t.Fatal(upgraded.Status)
	}
	_, err := io.WriteString(socket, "hi")
	must(t, err)
	_, err = io.ReadFull(socket, make([]byte, 2))
	must(t, err)

	r.do("DELETE "+sandbox+"/previews/"+id, "").is(204)
	visitor.do("GET /", "", "Host", host).is(404)
	_, _ = io.Copy(io.Discard, socket) // which returns once the server hangs up
	r.do("DELETE "+sandbox+"/previews/"+id, "").fails(404, api.PreviewNotFound)

	_, host = r.preview(sandbox, port, `, "ttl_seconds": 0.2`)
	eventually(t, "the link to expire", func() bool {
		page := visitor.open("GET /", nil, "Host", host) // its body is cut off if the link expires meanwhile
		_ = page.Body.Close()
		return page.StatusCode == http.StatusNotFound
	})
	r.do("POST "+sandbox+"/previews", `{"port": 0}`).fails(400, api.Invalid, "65535")
}

func TestAnAppMayAnswerBeforeItReadsAnUpload(t *testing.T) {
	r := newRig(t, withGuests(t, ""))
	sandbox, port := r.withApp()
	_, host := r.preview(sandbox, port, "")
	conn, err := net.Dial("tcp", "127.0.0.1:"+(&url.URL{Host: host}).Port())
	must(t, err)
	defer func() { _ = conn.Close() }()
	must(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	_, err = fmt.Fprintf(conn, "POST /early HTTP/1.1\r\nHost: %s\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", host)
	must(t, err)
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(t, err)
	defer func() { _ = reply.Body.Close() }()
	_, err = io.WriteString(conn, "0\r\n\r\n")
	must(t, err)
	if echo, err := io.ReadAll(reply.Body); string(echo) != "1\r\na\r\n0\r\n\r\n" {
		t.Errorf("the app got %q (%v)", echo, err)
	}
}

func TestAPreviewOutlastsItsServerUnderAWildcardName(t *testing.T) {
	folder, wildcard := t.TempDir(), func(s *setup) { s.config.PreviewDomain = "https://*.example.net" }
	r := newRig(t, withGuests(t, folder), wildcard)
	sandbox, port := r.withApp()
	_, host := r.preview(sandbox, port, "")
	id, revoked := r.preview(sandbox, port, "")
	r.do("DELETE "+sandbox+"/previews/"+id, "").is(204)
	must(t, r.stop())
	must(t, r.root.Close())

	visitor := newRig(t, withGuests(t, folder), wildcard).as("")
	visitor.do("GET /", "", "Host", revoked).is(404)
	visitor.do("GET /", "", "Host", host, "Origin", "https://"+host).is(200, fmt.Sprintf("/ localhost:%d http://localhost:%[1]d", port))
	visitor.do("GET /", "", "Host", host, "Origin", "https://other.example").is(200, "https://other.example")

	must(t, visitor.server.SetTenants([]Tenant{{Name: "another", Tokens: []string{"another-token"}}}))
	visitor.do("GET /", "", "Host", host).is(404)
}

func TestE2BsHostOpensUnderAWildcardName(t *testing.T) {
	r := newRig(t, withGuests(t, ""), func(s *setup) { s.config.PreviewDomain = "https://*.example.net" })
	_, port := r.withApp()
	made := parse[struct{ SandboxID, Domain string }](t, r.keyed("POST /v2/sandboxes", "").is(201).body)
	sandbox := "/v1/sandboxes/" + made.SandboxID
	r.do("PUT "+sandbox+"/files/app.py", app).is(204)
	r.preview(sandbox, port, "") // which starts the app
	if made.Domain != "example.net" {
		t.Errorf("get_host would end in %q", made.Domain)
	}
	r.as("").do("GET /page", "", "Host", fmt.Sprintf("%d-%s.example.net", port, made.SandboxID)).is(200, "/page localhost:")
}

func TestVisitorsWhoWaitTogetherShareOneStart(t *testing.T) {
	r := newRig(t, withGuests(t, ""))
	path, port := r.withApp()
	sandbox, err := r.manager().Get(t.Context(), strings.TrimPrefix(path, "/v1/sandboxes/"))
	must(t, err)
	const count = 10
	var visitors sync.WaitGroup
	for range count {
		visitors.Go(func() {
			_, err := sandbox.DialPreview(t.Context(), cellar.Preview{ID: "a", Port: port, Command: "printf x >> starts; sleep 1; exit 1"})
			if !errors.Is(err, cellar.ErrPortClosed) {
				t.Errorf("got %v", err)
			}
		})
	}
	visitors.Wait()
	if starts := len(r.do("GET "+path+"/files/starts", "").is(200).body); starts == count {
		t.Errorf("the command was started %d times", starts)
	}
}

func TestAModelStartsAServerAndGetsItsLink(t *testing.T) {
	r := newRig(t, withGuests(t, ""))
	_, port := r.withApp()
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	toServer, fromClient := io.Pipe()
	toClient, fromServer := io.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _ = ServeMCP(ctx, r.manager(), toServer, fromServer) }()
	for _, transport := range []mcp.Transport{
		&mcp.IOTransport{Reader: toClient, Writer: fromClient},
		&mcp.StreamableClientTransport{Endpoint: "http://" + r.address + "/mcp", HTTPClient: oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: r.token}))},
	} {
		session, err := client.Connect(ctx, transport, nil)
		must(t, err)
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "start_server", Arguments: map[string]any{
			"command": fmt.Sprint("python3 -m http.server -b 127.0.0.1 ", port), "port": port,
		}})
		must(t, err)
		text := result.Content[0].(*mcp.TextContent).Text //nolint:forcetypeassert // a panic fails the test too
		link, err := url.Parse(text[strings.LastIndex(text, " ")+1:])
		if result.IsError || err != nil {
			t.Fatal(text)
		}
		visitor := r.as("")
		visitor.address = "127.0.0.1:" + link.Port()
		visitor.do("GET /", "", "Host", link.Host).is(200, "Directory listing")
		_ = session.Close()
		_, port = r.withApp()
	}
}

func TestConnectionsToPortsCountAgainstTheTenant(t *testing.T) {
	r := newRig(t, withGuests(t, ""), func(s *setup) { s.MaxHeldResults = 1 })
	sandbox, port := r.withApp()
	_, host := r.preview(sandbox, port, "")
	r.tenant().Requests.Add(100) // so that little of the next is free
	visit := r.as("").open("GET /", nil, "Host", host, "Connection", "Upgrade", "Upgrade", "websocket")
	defer func() { _ = visit.Body.Close() }()
	if visit.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("the visit got %s", visit.Status)
	}
	r.do(fmt.Sprintf("GET %s/ports/%d", sandbox, port), "", "Upgrade", "websocket").fails(429, api.Full, "connections to ports")
	must(t, visit.Body.Close())
	eventually(t, "the memory is given back", func() bool { return r.tenant().Results.Load() == 0 })
}

// slowFinder counts the searches that it is asked for, and answers once it is let go.
type slowFinder struct {
	*cellartest.Fake
	asked atomic.Int32
	letGo chan struct{}
}

func (f *slowFinder) Find(context.Context, cellar.Request) (cellar.Instance, cellar.Info, error) {
	f.asked.Add(1)
	<-f.letGo
	return nil, cellar.Info{}, cellar.ErrNotFound
}

func (*slowFinder) List(context.Context, string) ([]cellar.Info, error) { return nil, nil }

func TestVisitorsTakeTurnsToSearchACluster(t *testing.T) {
	finder := &slowFinder{Fake: &cellartest.Fake{}, letGo: make(chan struct{})}
	r := newRig(t, func(s *setup) { s.backend = finder })
	var calls sync.WaitGroup
	for i := range 20 {
		calls.Go(func() { _ = r.as("").open("GET /", nil, "Host", fmt.Sprintf("80-madeup%d.localhost", i)).Body.Close() })
	}
	eventually(t, "the visitors' searches begin", func() bool { return finder.asked.Load() >= 8 })
	time.Sleep(100 * time.Millisecond) // for the rest to arrive
	visitors := finder.asked.Load()
	calls.Go(func() { _ = r.open("GET /v1/sandboxes/other", nil).Body.Close() })
	eventually(t, "a tenant's own search begins", func() bool { return finder.asked.Load() > visitors })
	close(finder.letGo)
	calls.Wait()
	if visitors != 8 {
		t.Errorf("visitors had %d searches at once", visitors)
	}
}
