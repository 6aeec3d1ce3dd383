package server

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
)

func withHistory(s *setup) {
	s.config.History = &History{}
	s.manager.Observe = s.config.History.Observe
}

// watched turns a sandbox's path in the API into the console's.
func watched(sandbox string) string { return strings.Replace(sandbox, "/v1/", "/console/", 1) }

type historyChanges struct {
	Revision int64
	Kept     []int64
	Dropped  int
	Changed  []struct {
		Code    string
		Shell   bool
		Outputs []cellar.Output
		Result  *cellar.Result
	}
}

func (r *rig) history(sandbox string, after int64) *historyChanges {
	r.t.Helper()
	return parse[struct{ History *historyChanges }](r.t, r.do(fmt.Sprint("GET ", watched(sandbox), "?after=", after), "").is(200).body).History
}

func (r *rig) historySize() int {
	_, size := r.server.config.History.kept.Size()
	return size
}

func TestHistoryKeepsOutputInOrderAndSendsOnlyNews(t *testing.T) {
	r := newRig(t, withHistory)
	r.fake.Handle("mixed", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "a"})
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "b"})
		call.Output(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"text/html": "<p>", "text/plain": "p", "application/pdf": "unshown"}})
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "c"})
		return cellar.Result{Error: &cellar.Exception{Name: "KeyError"}, Files: []cellar.File{{Path: "a.txt", Content: []byte("secret")}}}, nil
	})
	sandbox := r.sandbox("")
	r.do("POST "+sandbox+"/run", `{"code":"mixed","file_contents":true}`).is(200)
	r.do("GET "+watched(sandbox), "").is(200, `"protocol":"HTTP"`, `"code":"mixed"`, `"name":"KeyError"`, `"files":[{"path":"a.txt","size":6}]`,
		`"outputs":[{"kind":"stdout","text":"ab"},{"kind":"display","display":{"text/html":"<p>","text/plain":"p"}},{"kind":"stdout","text":"c"}]`)

	seen := r.history(sandbox, 0).Revision
	if quiet := r.history(sandbox, seen); len(quiet.Changed) != 0 || len(quiet.Kept) != 1 || quiet.Revision != seen {
		t.Fatalf("with no news, got %+v", quiet)
	}
	r.hang()
	r.stream(sandbox+"/shell", `{"command":"hang"}`).next("stdout")
	eventually(t, "the running command's output is there", func() bool {
		news := r.history(sandbox, seen).Changed
		return len(news) == 1 && news[0].Shell && news[0].Result == nil && len(news[0].Outputs) == 1 && news[0].Outputs[0].Text == "started\n"
	})
	r.sandbox("")
	r.do("GET /console/sandboxes?running=1", "").is(200, `"total":2`, `"matched":1`, `"running":1,"last_status":"error"`)
}

func TestHistoryHasEveryProtocolsCells(t *testing.T) {
	r := newRig(t, withHistory)
	newest := func() string {
		return "GET /console/sandboxes/" + parse[watchedList](t, r.do("GET /console/sandboxes", "").body).Sandboxes[0].ID
	}
	overHTTP(t, r).call("run_python", `{"code":"by_mcp"}`)
	r.do(newest(), "").is(200, `"protocol":"MCP"`, `"code":"by_mcp"`)

	made := parse[struct{ SandboxID, EnvdAccessToken string }](t,
		r.as("").do("POST /sandboxes", `{"templateID":"code-interpreter-v1"}`, "X-API-Key", r.token).is(201).body)
	r.as("").do("POST /execute", `{"code":"by_e2b"}`, "E2b-Sandbox-Id", made.SandboxID, "X-Access-Token", made.EnvdAccessToken).is(200)
	r.do(newest(), "").is(200, `"protocol":"E2B"`, `"code":"by_e2b"`)
}

func TestHistoryBoundsAnEntry(t *testing.T) {
	r := newRig(t, withHistory)
	long := strings.Repeat("x", 100_000)
	r.fake.Handle("flood", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "first"})
		call.Output(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"text/html": strings.Repeat(long, 30), "text/plain": "too large"}})
		for range 200 {
			call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: long})
			call.Output(cellar.Output{Kind: cellar.OutputStderr, Text: long})
			call.Output(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"image/png": long}})
		}
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "last"})
		return cellar.Result{Error: &cellar.Exception{Message: long, Traceback: long}}, nil
	})
	sandbox := r.sandbox("")
	r.do("POST "+sandbox+"/run", `{"code":"flood`+long+`"}`).is(200)
	shown := r.do("GET "+watched(sandbox), "").is(200, `"first`, `last"`, "bytes cut", `"code_cut":true`, `{"text/html":null,"text/plain":"too large"}`, `"dropped_displays":161`)
	if limit := 2<<20 + 200<<10; len(shown.body) > limit || r.historySize() > limit {
		t.Fatalf("the entry is sent in %d bytes and counted as %d, want at most %d", len(shown.body), r.historySize(), limit)
	}
}

func TestHistoryBoundsASandboxAndKeepsWhatRuns(t *testing.T) {
	r := newRig(t, withHistory)
	r.hang()
	r.fake.On("chart", cellar.Result{Displays: []cellar.Display{{"image/png": strings.Repeat("A", 1<<20)}}})
	sandbox := r.sandbox("")
	r.stream(sandbox+"/shell", `{"command":"hang"}`).next("stdout")
	for i := range 60 {
		r.do("POST "+sandbox+"/run", fmt.Sprintf(`{"code":"%d"}`, i)).is(200)
	}
	kept := r.history(sandbox, 0)
	if len(kept.Kept) != 50 || kept.Dropped != 11 || kept.Changed[0].Code != "hang" || kept.Changed[1].Code != "11" {
		t.Fatalf("got %+v", kept)
	}
	for range 10 {
		r.do("POST "+sandbox+"/run", `{"code":"chart"}`).is(200)
	}
	if kept := r.history(sandbox, 0); len(kept.Kept) != 8 || kept.Changed[0].Code != "hang" {
		t.Fatalf("%d entries are kept, want the running one and seven charts", len(kept.Kept))
	}
}

func TestHistoryIsFreedHoweverASandboxEnds(t *testing.T) {
	for name, end := range map[string]func(*rig, string){
		"closed":  func(r *rig, sandbox string) { r.do("DELETE "+sandbox, "").is(204) },
		"expired": func(r *rig, sandbox string) { r.do("POST "+sandbox+"/renew", `{"ttl_seconds":0.001}`) },
		"lost": func(r *rig, sandbox string) {
			r.fake.Sandboxes()[0].Kill()
			r.do("GET "+sandbox, "").is(410)
		},
		"closed under a cell": func(r *rig, sandbox string) {
			r.hang()
			events := r.stream(sandbox+"/run", `{"code":"hang"}`)
			events.next("stdout")
			r.do("DELETE "+sandbox, "").is(204)
			events.next("result")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, withHistory)
			sandbox := r.sandbox("")
			r.do("POST "+sandbox+"/run", `{"code":"1"}`).is(200)
			if r.historySize() == 0 {
				t.Fatal("nothing was kept")
			}
			end(r, sandbox)
			eventually(t, "it is freed", func() bool {
				sandboxes, size := r.server.config.History.kept.Size()
				return sandboxes == 0 && size == 0
			})
		})
	}
}

func TestHistoryKeepsNothingOfAThrowAwayRun(t *testing.T) {
	r := newRig(t, withHistory)
	r.hang()
	r.stream("/v1/run", `{"code":"hang"}`).next("stdout")
	if r.historySize() != 0 {
		t.Fatal("a throw-away run is in the history")
	}
}

func TestTheConsoleStopsOneCallOfItsOwnTenant(t *testing.T) {
	r := newRig(t, withHistory)
	r.hang()
	sandbox := r.sandbox("")
	stop := func(call int64) string { return fmt.Sprint("POST ", watched(sandbox), "/calls/", call, "/stop") }
	first := r.stream(sandbox+"/shell", `{"command":"hang"}`)
	first.next("stdout")
	r.stream(sandbox+"/run", `{"code":"hang"}`).next("stdout")
	call := r.history(sandbox, 0).Kept[0]
	r.as("bob-token").do(stop(call), "").fails(404, api.NotRunning)
	r.do(stop(call), "").is(204)
	first.next("result", `"status":"cancelled"`)
	r.do(stop(call), "").fails(404, api.NotRunning)
	r.do("GET /console/sandboxes", "").is(200, `"running":1`)
}

func TestAShutdownStopsADetachedCall(t *testing.T) {
	r := newRig(t)
	r.hang()
	response := r.open("POST "+r.sandbox("")+"/run", strings.NewReader(`{"code":"hang"}`), "Accept", api.EventStream, "Cellar-Console-Detach", "true")
	defer func() { _ = response.Body.Close() }()
	must(t, r.stop())
	if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), `"status":"cancelled"`) {
		t.Fatalf("got %s", body)
	}
}
