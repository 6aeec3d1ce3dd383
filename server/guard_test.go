package server

import (
	"context"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
)

var placeholder = regexp.MustCompile(`\{.*?\}`)

func TestEveryRouteButHealthNeedsAToken(t *testing.T) {
	r := newRig(t)
	for _, route := range append(apiRoutes(), apiRoute{Pattern: "GET /mcp"}, apiRoute{Pattern: "POST /mcp"}, apiRoute{Pattern: "DELETE /mcp"}) {
		request := placeholder.ReplaceAllString(route.Pattern, "x")
		if route.path == "/healthz" || route.path == "/v1/health" {
			r.as("").do(request, "").is(200, `"ok"`)
			continue
		}
		for _, token := range []string{"", "ann-toke", "ann-token2"} {
			if refusal := r.as(token).do(request, "").fails(401, api.Unauthorized); refusal.header.Get("WWW-Authenticate") == "" {
				t.Errorf("%s names no scheme", request)
			}
		}
		if got := r.do(request, ""); got.status == 401 {
			t.Errorf("%s refuses the right token", request)
		}
	}
}

func TestHostAndOrigin(t *testing.T) {
	r := newRig(t, func(s *setup) { s.config.Hosts = []string{"cellar.test"} })
	for _, host := range []string{"localhost", "LOCALHOST:1", "127.0.0.1:8700", "[::1]:8700", "cellar.test:443"} {
		r.do("GET /v1/info", "", "Host", host).is(200)
		r.do("GET /v1/info", "", "Host", host, "Origin", "http://"+host).is(200)
	}
	for _, host := range []string{"other.test", "localhost.other.test", "127.0.0.1.other.test:80", "a.cellar.test"} {
		r.do("GET /v1/info", "", "Host", host).fails(403, api.Forbidden, "--server-name")
		r.do("POST /mcp", "{}", "Host", host).fails(403, api.Forbidden)
		r.do("GET /healthz", "", "Host", host).is(200)
	}
	for _, origin := range []string{"null", "https://other.test", "http://127.0.0.1:1", "http://" + r.address + ".other.test"} {
		r.do("POST /v1/run", `{"code":"1"}`, "Origin", origin).fails(403, api.Forbidden)
	}
	if calls := r.fake.Calls(); len(calls) > 0 {
		t.Errorf("refused requests ran %d cells", len(calls))
	}
	newRig(t, func(s *setup) { s.config.Hosts = []string{"*"} }).do("GET /v1/info", "", "Host", "other.test").is(200)
}

func TestTenantsSeeNothingOfEachOther(t *testing.T) {
	ann := newRig(t)
	bob := ann.as("bob-token")
	sandbox := ann.sandbox(`{"key":"thread"}`)
	for _, route := range apiRoutes() {
		if rest, ok := strings.CutPrefix(route.path, "/v1/sandboxes/{id}"); ok {
			bob.do(route.method+" "+sandbox+placeholder.ReplaceAllString(rest, "x"), "").fails(404, api.NotFound)
		}
	}
	bob.do("GET /v1/sandboxes", "").is(200, `{"sandboxes":[]}`)
	if bob.sandbox(`{"key":"thread"}`) == sandbox {
		t.Error("one key gave two tenants the same sandbox")
	}

	ann.fake.On("write", cellar.Result{Files: []cellar.File{{Path: "a.txt", Content: []byte("secret")}}})
	ann.do("POST "+sandbox+"/run", `{"code":"write","save_artifacts":true}`).is(200)
	bob.do("GET /v1/artifacts?key=thread", "").is(200, `{"artifacts":[]}`)
	bob.do("GET /v1/artifacts/a.txt?key=thread", "").fails(404, api.FileNotFound)
	ann.do("GET /v1/artifacts/a.txt?key=thread", "").is(200, "secret")

	ann.hang()
	events := ann.stream(sandbox+"/run", `{"code":"hang","execution_id":"e"}`)
	bob.do("POST /v1/executions/e/cancel", "").fails(404, api.NotRunning)
	ann.do("POST /v1/executions/e/cancel", "").is(204)
	events.next("stdout")
	events.next("result", `"cancelled"`)
}

func TestAFullTenantIsToldToRetry(t *testing.T) {
	ann := newRig(t)
	bob := ann.as("bob-token")
	sandbox := bob.sandbox("")
	for _, full := range []reply{bob.do("POST /v1/sandboxes", ""), bob.do("POST /v1/run", `{"code":"1"}`, "Accept", "text/event-stream")} {
		if full.fails(429, api.Full, "quota of 1").header.Get("Retry-After") == "" {
			t.Errorf("%s has no Retry-After", full.request)
		}
	}
	ann.sandbox("")
	bob.do("DELETE "+sandbox, "").is(204)
	bob.sandbox("")
}

func TestARequestLowersLimitsAndNeverRaisesThem(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.manager.Spec.Limits.MaxLife = time.Hour
		s.config.Environments = []string{"data"}
		s.config.Tenants[1] = Tenant{Name: "owner", Tokens: []string{"owner-token"}, Operator: true}
	})
	limits := parse[struct{ Limits map[string]float64 }](t, r.do("GET /v1/info", "").is(200).body).Limits
	if len(limits) != 12 {
		t.Fatalf("got the limits %v, want all 12", limits)
	}
	for name, most := range limits {
		above := fmt.Sprintf(`{"limits":{%q:%.0f}}`, name, most+1)
		r.do("POST /v1/sandboxes", above).fails(400, api.Invalid, name)
		r.do("POST /v1/run", `{"code":"1","sandbox":`+above+`}`).fails(400, api.Invalid, name)
		r.do("POST /v1/sandboxes", fmt.Sprintf(`{"limits":{%q:-1}}`, name)).fails(400, api.Invalid)
		r.do("POST /v1/sandboxes", fmt.Sprintf(`{"limits":{%q:%.0f}}`, name, most/2)).is(201, fmt.Sprintf(`%q:%.0f`, name, most/2))
		r.as("owner-token").do("POST /v1/sandboxes", above).is(201)
	}
	sandbox := r.sandbox(`{"environment":"data","ttl_seconds":600}`)
	for _, seconds := range []string{"1801", "1e300", "-1", "-1e-300"} {
		r.do("POST /v1/sandboxes", `{"ttl_seconds":`+seconds+`}`).fails(400, api.Invalid)
		r.do("POST "+sandbox+"/renew", `{"ttl_seconds":`+seconds+`}`).fails(400, api.Invalid)
		r.do("POST "+sandbox+"/run", `{"code":"1","timeout_seconds":`+seconds+`}`).fails(400, api.Invalid)
	}
	r.do("POST "+sandbox+"/run", `{"code":"1","timeout_seconds":61}`).fails(400, api.Invalid, "limit of 60")
	r.do("POST "+sandbox+"/shell", `{"command":"true","timeout_seconds":61}`).is(200)
	r.do("POST /v1/sandboxes", `{"environment":"/usr"}`).fails(400, api.Invalid, "pick one of data")
	for _, field := range []string{"mounts", "backend", "python", "tenant"} {
		r.do("POST /v1/sandboxes", `{"`+field+`":null}`).fails(400, api.Invalid, field)
	}
}

func TestBodiesAreBounded(t *testing.T) {
	r := newRig(t, func(s *setup) { s.manager.Spec.Limits = cellar.Limits{Code: 1000, Disk: 1 << 20} })
	sandbox := r.sandbox("")
	cell := func(text string) string { return `{"code":"` + text + `"}` }
	r.do("POST "+sandbox+"/run", cell(strings.Repeat(`\u0001`, 1000))).is(200)
	r.do("POST "+sandbox+"/run", cell(strings.Repeat("x", 1001))).fails(413, api.TooLarge, "for one cell")
	unsized := func(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }
	r.send("POST "+sandbox+"/run", unsized(cell(strings.Repeat("x", 1<<20+6000)))).fails(413, api.TooLarge, "for this route")

	r.send("PUT "+sandbox+"/files/a", unsized(strings.Repeat("a", 1<<20))).is(204)
	r.send("PUT "+sandbox+"/files/a", unsized(strings.Repeat("b", 1<<20+1))).fails(413, api.TooLarge)
	r.do("GET "+sandbox+"/files/a", "").is(200, "aaa")
	for _, request := range []string{"POST " + sandbox + "/run", "PUT " + sandbox + "/files/a"} {
		if answer := answerOf(t, r.begin(request, 1<<40, "")); !strings.HasPrefix(answer, "HTTP/1.1 413") {
			t.Errorf("%s: got %q, want a refusal before the body", request, answer)
		}
	}
}

func (r *rig) dial() net.Conn {
	conn, err := net.Dial("tcp", r.address)
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	must(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

// begin sends a request whose body has the stated length, but for now only its start.
func (r *rig) begin(request string, length int64, start string) net.Conn {
	conn := r.dial()
	_, err := fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
		request, r.token, length, start)
	must(r.t, err)
	return conn
}

func answerOf(t *testing.T, conn net.Conn) string {
	t.Helper()
	answer, err := io.ReadAll(conn)
	must(t, err)
	return string(answer)
}

func TestSlowClientsAreDropped(t *testing.T) {
	const patience = time.Second
	r := newRig(t, func(s *setup) { s.PieceTimeout, s.HeaderTimeout = patience, patience })
	sandbox := r.sandbox("")
	dropped := make(chan struct{})
	r.fake.Handle("flood", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
		for text := strings.Repeat("x", 64<<10); ctx.Err() == nil; {
			call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: text})
		}
		close(dropped)
		return cellar.Result{}, nil
	})
	r.fake.Handle("sleep", func(context.Context, cellartest.Call) (cellar.Result, error) {
		time.Sleep(2 * patience)
		return cellar.Result{}, nil
	})
	r.begin("POST "+sandbox+"/shell", 19, `{"command":"flood"}`)
	stalled := map[net.Conn]string{
		r.begin("POST "+sandbox+"/run", 100, "{"):       "408",
		r.begin("PUT "+sandbox+"/files/part", 100, "a"): "408",
		r.as("wrong").begin("POST /v1/run", 100, "{"):   "401",
	}
	mute := r.dial()
	// Slow code is not a slow client.
	r.do("POST "+sandbox+"/run", `{"code":"sleep"}`).is(200, `"ok"`)
	for conn, status := range stalled {
		if answer := answerOf(t, conn); !strings.HasPrefix(answer, "HTTP/1.1 "+status) {
			t.Errorf("got %q, want %s and the end of the connection", answer, status)
		}
	}
	answerOf(t, mute)
	select {
	case <-dropped:
	case <-time.After(time.Minute):
		t.Error("a client that reads nothing still holds its command")
	}
	r.do("GET "+sandbox+"/files/part", "").fails(404, api.FileNotFound)
}

func TestConnectionsAreCapped(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.MaxConnections, s.HeaderTimeout, s.config.Tenants = 1, time.Hour, s.config.Tenants[:1]
	})
	r.do("GET /v1/info", "").is(200)
	answerOf(t, r.dial())
	r.client.CloseIdleConnections()
	eventually(t, "the place is free again", func() bool {
		response, err := r.client.Get("http://" + r.address + "/healthz")
		return err == nil && response.Body.Close() == nil
	})
}

func TestDownloadsCannotRunAsPages(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox(`{"key":"k"}`)
	r.fake.On("", cellar.Result{Files: []cellar.File{{Path: "a\"é.html", Content: []byte("<html><script></script>")}}})
	r.do("POST "+sandbox+"/run", `{"code":"","save_artifacts":true}`).is(200)
	for _, path := range []string{sandbox + "/files/a%22%C3%A9.html", "/v1/artifacts/a%22%C3%A9.html?key=k"} {
		header := r.do("GET "+path, "").is(200, "<script>").header
		if header.Get("Content-Type") != "application/octet-stream" || header.Get("X-Content-Type-Options") != "nosniff" ||
			header.Get("Content-Disposition") != "attachment; filename*=utf-8''a%22%C3%A9.html" || !strings.Contains(header.Get("Content-Security-Policy"), "sandbox") {
			t.Errorf("%s has the headers %v", path, header)
		}
	}
}

func TestBadTenantsAreRefused(t *testing.T) {
	manager := cellar.NewManager(&cellartest.Fake{}, cellar.Config{})
	defer func() { _ = manager.Close() }()
	for want, tenants := range map[string][]Tenant{
		"no tenant":  nil,
		"no token":   {{Name: "a"}},
		"empty":      {{Name: "a", Tokens: []string{""}}},
		"malformed":  {{Name: "a", Tokens: []string{"# a comment"}}},
		"negative":   {{Name: "a", Tokens: []string{"t"}, Quota: -1}},
		"same token": {{Name: "a", Tokens: []string{"t"}}, {Name: "b", Tokens: []string{"t"}}},
		"twice":      {{Name: "a", Tokens: []string{"t"}}, {Name: "a", Tokens: []string{"u"}}},
	} {
		if _, err := New(manager, Config{Tenants: tenants}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
