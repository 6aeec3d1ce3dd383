package server

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func withHistory(s *setup) {
	s.config.History = &History{}
	s.manager.Observe = s.config.History.Observe
}

// watched turns a sandbox's path in the API into the console's.
func watched(sandbox string) string { return strings.Replace(sandbox, "/v1/", "/console/", 1) }

func (r *rig) history(sandbox string, after int64) *historyChanges {
	r.t.Helper()
	return parse[watchedSandbox](r.t, r.do(fmt.Sprint("GET ", watched(sandbox), "?after=", after), "").is(200).body).History
}

func (r *rig) historySize() int {
	h := r.server.config.History
	h.mu.Lock()
	defer h.mu.Unlock()
	size := 0
	for _, tenant := range h.tenants {
		size += tenant.size
	}
	return size
}

func (r *rig) manager() *cellar.Manager { return r.server.directory.Lookup(r.token).Manager }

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
	r.do("GET /console/sandboxes?running=1", "").is(200, `"total":2,"matched":1`, `"running":1,"last_status":"error"`)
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
	shown := r.do("GET "+watched(sandbox), "").is(200, `"first`, `last"`, "bytes cut", `"code_cut":true`, `{"text/plain":"too large"}`, `"dropped_displays":181`)
	if limit := maxEntryDisplays + 200<<10; len(shown.body) > limit || r.historySize() > limit {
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

func TestHistoryBoundsEachTenantsMemory(t *testing.T) {
	history, hers, his := &History{}, make(chan struct{}), make(chan struct{})
	defer close(his)
	// A fake back end would keep every chart too, so this stands in for the manager.
	chart := func(tenant, id string, done chan struct{}) {
		var listen func(cellar.Output)
		_, finish := history.Observe(t.Context(), cellar.Call{
			Sandbox: cellar.Info{Tenant: tenant, ID: id}, SandboxDone: done, Listen: func(given func(cellar.Output)) { listen = given },
		})
		listen(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"image/png": strings.Repeat("A", 1<<20)}})
		finish(&cellar.Result{}, nil)
	}
	for i := range 50 { // more than half of what one tenant may hold
		chart("bob", fmt.Sprint(i/5), his)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	for i := range 200 {
		chart("ann", fmt.Sprint(i/5), hers)
	}
	if grown := heap() - before; grown < maxTenantHistory/2 || grown > maxTenantHistory+8<<20 {
		t.Fatalf("200 MiB of charts take %d bytes", grown)
	}
	if len(history.since("bob", "0", 0).Kept) != 5 {
		t.Fatal("one tenant's charts pushed out another's")
	}
	close(hers)
	eventually(t, "her history is freed", func() bool { return heap()-before < 8<<20 })
	runtime.KeepAlive(history)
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
				h := r.server.config.History
				h.mu.Lock()
				defer h.mu.Unlock()
				return h.tenants["ann"].size == 0 && len(h.tenants["ann"].sandboxes) == 0 && h.tenants["ann"].entries.Len() == 0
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

// BenchmarkHistory gives what the history adds to a cell that takes no time.
func BenchmarkHistory(b *testing.B) {
	history, done := &History{}, make(chan struct{})
	defer close(done)
	var listen func(cellar.Output)
	call := cellar.Call{Code: "1 + 1", SandboxDone: done, Listen: func(given func(cellar.Output)) { listen = given }}
	value, result := cellar.Output{Kind: cellar.OutputValue, Display: cellar.Display{"text/plain": "2"}}, &cellar.Result{Status: cellar.StatusOK}
	for b.Loop() {
		_, finish := history.Observe(b.Context(), call)
		listen(value)
		finish(result, nil)
	}
}
