package server

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/rest"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

// rig is a server on a loopback port, as the tenant with its token sees it.
type rig struct {
	root    *cellar.Manager
	t       testing.TB
	fake    *cellartest.Fake
	server  *Server
	address string
	token   string
	client  *http.Client
	stop    func() error
}

type setup struct {
	address string
	backend cellar.Backend
	manager cellar.Config
	config  Config
	web.Bounds
}

func newRig(t testing.TB, changes ...func(*setup)) *rig {
	t.Helper()
	fake, store := &cellartest.Fake{}, &agent.MemoryStore{}
	s := setup{address: "127.0.0.1:0", backend: fake, Bounds: web.DefaultBounds, config: Config{
		Tenants: []Tenant{
			{Name: "ann", Tokens: []string{"ann-token"}, Artifacts: store}, {Name: "bob", Tokens: []string{"bob-token"}, Quota: 1, Artifacts: store},
		},
		Logger: slog.New(slog.DiscardHandler), ShutdownGrace: -1,
	}}
	for _, change := range changes {
		change(&s)
	}
	manager := cellar.NewManager(s.backend, s.manager)
	t.Cleanup(func() { _ = manager.Close() })
	server, err := New(manager, s.config)
	must(t, err)
	server.site.Bounds = s.Bounds
	listener, err := net.Listen("tcp", s.address)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.Serve(ctx, listener) }()
	r := &rig{t: t, root: manager, fake: fake, server: server, address: listener.Addr().String(), token: "ann-token", client: &http.Client{Transport: &http.Transport{}}}
	r.stop = sync.OnceValue(func() error {
		cancel()
		return <-served
	})
	t.Cleanup(func() {
		r.client.CloseIdleConnections()
		must(t, r.stop())
	})
	return r
}

func (r *rig) tenant() *tenancy.Tenant  { return r.server.site.Directory.Lookup(r.token) }
func (r *rig) manager() *cellar.Manager { return r.tenant().Manager }

type apiRoute struct{ Pattern, method, path string }

// apiRoutes lists the routes of Cellar's own API.
func apiRoutes() (routes []apiRoute) {
	for _, route := range rest.Routes(cellar.DefaultLimits(), nil) {
		method, path, _ := strings.Cut(route.Pattern, " ")
		routes = append(routes, apiRoute{route.Pattern, method, path})
	}
	return routes
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) as(token string) *rig {
	other := *r
	other.token = token
	return &other
}

// open makes a request such as "GET /healthz". Headers come as names and values in turn.
func (r *rig) open(request string, body io.Reader, headers ...string) *http.Response {
	r.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	sent, err := http.NewRequest(method, "http://"+r.address+path, body)
	must(r.t, err)
	if r.token != "" {
		sent.Header.Set("Authorization", "Bearer "+r.token)
	}
	for i := 0; i < len(headers); i += 2 {
		sent.Header.Set(headers[i], headers[i+1])
	}
	sent.Host = sent.Header.Get("Host")
	response, err := r.client.Do(sent)
	must(r.t, err)
	return response
}

type reply struct {
	t       testing.TB
	request string
	status  int
	header  http.Header
	body    string
}

func (r *rig) do(request, body string, headers ...string) reply {
	r.t.Helper()
	return r.send(request, strings.NewReader(body), headers...)
}

func (r *rig) send(request string, body io.Reader, headers ...string) reply {
	r.t.Helper()
	response := r.open(request, body, headers...)
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(response.Body)
	must(r.t, err)
	return reply{r.t, request, response.StatusCode, response.Header, string(content)}
}

// is checks the status, and that the body holds each part.
func (r reply) is(status int, parts ...string) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%s: got %d %.500s, want %d", r.request, r.status, r.body, status)
	}
	for _, part := range parts {
		if !strings.Contains(r.body, part) {
			r.t.Fatalf("%s: %.2000s lacks %s", r.request, r.body, part)
		}
	}
	return r
}

func (r reply) fails(status int, code api.Code, parts ...string) reply {
	r.t.Helper()
	problem := parse[api.Problem](r.t, r.is(status, parts...).body)
	if problem.Code != code || problem.Status != status || problem.Title == "" || r.header.Get("Content-Type") != "application/problem+json" {
		r.t.Fatalf("%s: got %s as %s, want a problem with code %s", r.request, r.body, r.header.Get("Content-Type"), code)
	}
	return r
}

func parse[T any](t testing.TB, text string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

// sandbox makes one and returns its path.
func (r *rig) sandbox(options string) string {
	r.t.Helper()
	return "/v1/sandboxes/" + parse[api.Sandbox](r.t, r.do("POST /v1/sandboxes", options).is(201).body).ID
}

// hang makes code that holds "hang" print a line and run until it is stopped. The channel is told when it has been.
func (r *rig) hang() <-chan struct{} {
	stopped := make(chan struct{}, 8)
	r.fake.Handle("hang", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "started\n"})
		<-ctx.Done()
		stopped <- struct{}{}
		return cellar.Result{}, nil
	})
	return stopped
}

type events struct {
	t     testing.TB
	body  io.Closer
	lines *bufio.Reader
}

func (r *rig) stream(path, body string) *events {
	r.t.Helper()
	response := r.open("POST "+path, strings.NewReader(body), "Accept", "text/event-stream")
	r.t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != 200 || response.Header.Get("Content-Type") != "text/event-stream" {
		r.t.Fatalf("got %s as %s, want a stream", response.Status, response.Header.Get("Content-Type"))
	}
	return &events{r.t, response.Body, bufio.NewReader(response.Body)}
}

// next checks the next event's name and returns its data, which holds each part.
func (e *events) next(name string, parts ...string) string {
	e.t.Helper()
	var event string
	for !strings.HasSuffix(event, "\n\n") {
		line, err := e.lines.ReadString('\n')
		must(e.t, err)
		event = strings.TrimPrefix(event+line, ":\n\n")
	}
	data, ok := strings.CutPrefix(event, "event: "+name+"\ndata: ")
	if !ok {
		e.t.Fatalf("got %q, want the event %s", event, name)
	}
	return reply{t: e.t, request: name, body: data}.is(0, parts...).body
}
