package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
)

func TestASandboxFromMakingToDeleting(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox(`{"key":"a b/c","metadata":{"user":"7"},"env":{"A":"1"}}`)
	id := strings.TrimPrefix(sandbox, "/v1/sandboxes/")
	other := r.sandbox("\ufeff{}\r\n")
	r.do("POST /v1/sandboxes", `{"key":"a b/c"}`).is(200, id)
	r.do("GET "+sandbox, "").is(200, `"key":"a b/c"`, `"user":"7"`, `"backend":"fake"`)
	if list := parse[api.SandboxList](t, r.do("GET /v1/sandboxes?key=a+b%2Fc", "").is(200).body); len(list.Sandboxes) != 1 || list.Sandboxes[0].ID != id {
		t.Errorf("the key lists %v", list)
	}
	r.do("POST "+sandbox+"/renew", `{"ttl_seconds":90}`).is(200, `"ttl_seconds":90`)
	r.do("GET "+sandbox+"/runtime", "").is(200, `"python":"3.12.0"`)
	r.do("GET /metrics", "").is(200, "cellar_sandboxes 2", `cellar_http_requests_total{code="201",route="POST /v1/sandboxes"} 2`)

	r.do("PUT "+sandbox+"/files/a", "1").is(204)
	r.do("POST "+sandbox+"/reset", "").is(204)
	r.do("GET "+sandbox+"/files", "").is(200, `{"files":[]}`)
	r.do("DELETE "+sandbox, "").is(204)
	r.do("GET "+sandbox, "").fails(404, api.NotFound)
	r.fake.Sandboxes()[1].Kill()
	r.do("POST "+other+"/run", `{"code":"1"}`).fails(410, api.Lost)
}

func TestAnExpiredSandboxSaysSo(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox(`{"key":"k","ttl_seconds":0.01}`)
	eventually(t, "it expires", func() bool { return r.do("GET "+sandbox, "").status != 200 })
	r.do("POST "+sandbox+"/run", `{"code":"1"}`).fails(410, api.Expired)
	r.do("POST "+r.sandbox(`{"key":"k"}`)+"/run", `{"code":"1"}`).is(200, `"state":"lost"`, "expired")
}

func TestOptionsReachTheSandbox(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox("")
	r.fake.On("cell", cellar.Result{Stdout: "<hi>\n", Text: "42", Files: []cellar.File{{Path: "o/a.csv", Content: []byte("a,b")}}})
	r.do("POST "+sandbox+"/run", `{"code":"cell","kernel":"k","checkpoint":true,"timeout_seconds":1.5,"env":{"A":"1"},"file_contents":true,"for_model":true}`).
		is(200, `"stdout":"<hi>\n"`, `"text":"42"`, `"content":"YSxi"`, `"model_text":"<hi>\n42\nFiles written`)
	if call := r.fake.Calls()[0]; call.Kernel != "k" || call.Timeout != 1500*time.Millisecond || call.Env["A"] != "1" {
		t.Errorf("the back end got %+v", call.Execution)
	}
	r.do("GET "+sandbox+"/kernels", "").is(200, `["k"]`)
	for _, request := range []string{"POST S/checkpoint", "POST S/kernels/k/restart", "DELETE S/kernels/k"} {
		r.do(strings.Replace(request, " S", " "+sandbox, 1), "").is(204)
	}
	want := []cellartest.Control{{Kernel: "k", Action: "checkpoint"}, {Kernel: "default", Action: "checkpoint"}, {Kernel: "k", Action: "restart"}, {Kernel: "k", Action: "close"}}
	if got := r.fake.Sandboxes()[0].Controls(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	r.fake.Handle("read", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		content, _ := call.Sandbox.File("in.txt")
		return cellar.Result{Stdout: string(content)}, nil
	})
	r.do("POST /v1/run", `{"code":"read","files":[{"path":"in.txt","content":"aGk="}]}`).is(200, `"stdout":"hi"`)
	if r.fake.Sandboxes()[1].Err() == nil {
		t.Error("the throw-away sandbox is still there")
	}
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox("")
	for body, want := range map[string]string{
		``:                            `no \"code\"`,
		`{"code":null}`:               `no \"code\"`,
		`print(1)`:                    "cannot be read as JSON",
		`{"code":"1"`:                 "cannot be read as JSON",
		`["1"]`:                       "send an object",
		`{"code":1}`:                  `\"code\" cannot take a JSON number: give a string`,
		`{"code":"1","timeout":5}`:    `no field \"timeout\"`,
		`{"code":"1"}{"code":"2"}`:    "one object",
		"{\"code\":\"\xe9\"}":         "UTF-8",
		`{"code":"1","kernel":"a/b"}`: "kernel name",
	} {
		r.do("POST "+sandbox+"/run", body).fails(400, api.Invalid, want)
		r.do("POST "+sandbox+"/run", body, "Accept", "text/event-stream").fails(400, api.Invalid, want)
	}
	if calls := r.fake.Calls(); len(calls) > 0 {
		t.Errorf("bad requests ran %d cells", len(calls))
	}
	r.do("POST "+sandbox+"/shell", `{"command":"cat","stream_stdin":true}`).fails(400, api.Invalid, "execution_id")
	r.do("GET "+sandbox+"/files?depth=all", "").fails(400, api.Invalid, "depth")
	r.do("GET /v3/sandboxes/x/y", "").fails(404, api.NoRoute)
	if allow := r.do("GET /v1/run", "").fails(405, api.MethodNotAllowed).header.Get("Allow"); allow != "POST" {
		t.Errorf("Allow is %q", allow)
	}
	r.fake.FailCreate(errors.New("out of namespaces"))
	r.do("POST /v1/sandboxes", "").fails(500, api.Internal, "out of namespaces")
}

func TestFiles(t *testing.T) {
	r := newRig(t)
	files := r.sandbox("") + "/files"
	for escaped, name := range map[string]string{"d/a%20b%3F%25.bin": "d/a b?%.bin", "%2Ftmp/t": "/tmp/t", "d%2Fe%2F%C3%A9": "d/e/é"} {
		r.do("PUT "+files+"/"+escaped, "\x00\xff"+name).is(204)
		r.do("GET "+files+"/"+escaped, "").is(200, "\x00\xff"+name)
		if _, ok := r.fake.Sandboxes()[0].File(name); !ok {
			t.Errorf("%s did not become %s", escaped, name)
		}
	}
	r.do("PUT "+files+"/empty", "").is(204)
	r.do("GET "+files+"/empty", "").is(200)
	for query, want := range map[string]int{"": 2, "?path=d": 2, "?depth=0": 5} {
		if list := parse[api.FileList](t, r.do("GET "+files+query, "").is(200).body); len(list.Files) != want {
			t.Errorf("%q lists %v, want %d entries", query, list.Files, want)
		}
	}
	for _, outside := range []string{"../x", "%2E%2E%2Fx", "%2Fetc/x", "/tmp/x", "a%00b"} {
		r.do("PUT "+files+"/"+outside, "x").fails(400, api.Invalid)
	}
	r.do("DELETE "+files+"/d", "").is(204)
	r.do("GET "+files+"/d/e/%C3%A9", "").fails(404, api.FileNotFound)
}

func TestArtifactsOutliveTheirSandbox(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox(`{"key":"k"}`)
	for _, content := range []string{"first", "second"} {
		r.fake.Queue(cellar.Result{Files: []cellar.File{{Path: "o/a.txt", Content: []byte(content)}}})
		r.do("POST "+sandbox+"/run", `{"code":"","save_artifacts":true}`).is(200, `"artifacts":[{"name":"o/a.txt"`)
	}
	r.do("DELETE "+sandbox, "").is(204)
	r.do("GET /v1/artifacts?key=k", "").is(200, `"version":2`)
	r.do("GET /v1/artifacts/o/a.txt?key=k", "").is(200, "second")
	r.do("GET /v1/artifacts/o/a.txt?key=k&version=1", "").is(200, "first")
	r.do("GET /v1/artifacts/o/a.txt?key=k&version=3", "").fails(404, api.FileNotFound)
	r.do("GET /v1/artifacts", "").fails(400, api.Invalid, "?key=")

	r = newRig(t, func(s *setup) { s.config.Tenants[0].Artifacts = nil })
	r.do("POST "+r.sandbox("")+"/run", `{"code":"","save_artifacts":true}`).fails(501, api.Unsupported)
}

func TestToolsDescribeTheSandbox(t *testing.T) {
	r := newRig(t)
	r.do("GET /v1/tools", "").is(200, `"run_python"`, `"run_shell"`, "Python 3.12.0", `"schema":{"type":"object"`)
	r.do("GET /v1/tools", "").is(200)
	if made := r.fake.Sandboxes(); len(made) != 1 || made[0].Err() == nil {
		t.Errorf("describing tools twice made %d sandboxes, or left one", len(made))
	}
	r.do("GET "+r.sandbox(`{"functions":[{"name":"now","description":"The time."}]}`)+"/tools", "").is(200, "now(): The time.")
}

func TestOutputStreamsWhileTheCellRuns(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox("")
	r.hang()
	events := r.stream(sandbox+"/run", `{"code":"hang"}`)
	events.next("stdout", `{"text":"started\n"}`)
	r.do("POST "+sandbox+"/interrupt", "").is(204)
	events.next("result", `"status":"cancelled"`, `"stdout":"started\n"`)

	r.fake.On("value", cellar.Result{Stderr: "warning", Text: "42"})
	events = r.stream(sandbox+"/run", `{"code":"value","omit_streamed":true}`)
	events.next("stderr", "warning")
	events.next("value", `{"display":{"text/plain":"42"}}`)
	if result := events.next("result", `"ok"`); strings.Contains(result, "warning") {
		t.Errorf("%s repeats what was streamed", result)
	}

	r.fake.Handle("fail", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "x"})
		return cellar.Result{}, cellar.ErrFull
	})
	events = r.stream(sandbox+"/run", `{"code":"fail"}`)
	events.next("stdout")
	events.next("error", `"code":"full"`)
}

func TestAQuietStreamHasAHeartbeat(t *testing.T) {
	r := newRig(t, func(s *setup) { s.Heartbeat = time.Millisecond })
	r.fake.Handle("", cellartest.Hang)
	events := r.stream(r.sandbox("")+"/run", `{"code":""}`)
	beats := make([]byte, 6)
	if _, err := io.ReadFull(events.lines, beats); err != nil || string(beats) != ":\n\n:\n\n" {
		t.Errorf("got %q, %v", beats, err)
	}
}

func TestAHangUpInterruptsTheCellAndKeepsTheKernel(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox("")
	stopped := r.hang()
	must(t, r.stream(sandbox+"/run", `{"code":"hang"}`).body.Close())
	<-stopped
	r.do("POST "+sandbox+"/run", `{"code":"1"}`).is(200, `"cell":2`, `"state":"kept"`)
}

func TestCommandInput(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox("")
	r.fake.Handle("cat", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		for piece := make([]byte, 100); ; {
			n, err := call.Stdin.Read(piece)
			if call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: string(piece[:n])}); err != nil {
				return cellar.Result{}, nil
			}
		}
	})
	r.do("POST "+sandbox+"/shell", `{"command":"cat","stdin":"whole"}`).is(200, `"stdout":"whole"`, `"exit_code":0`)

	events := r.stream(sandbox+"/shell", `{"command":"cat","stream_stdin":true,"execution_id":"e"}`)
	events.next("stdin")
	r.do("POST "+sandbox+"/run", `{"code":"1","execution_id":"e"}`).fails(400, api.Invalid, "in use")
	input, feed := io.Pipe()
	sent := make(chan int)
	go func() { sent <- r.send("PUT /v1/executions/e/stdin", input).status }()
	for _, piece := range []string{"one", "two"} {
		_, err := io.WriteString(feed, piece)
		must(t, err)
		events.next("stdout", piece)
	}
	must(t, feed.Close())
	events.next("result", `"ok"`)
	if status := <-sent; status != 204 {
		t.Errorf("sending the input gave %d", status)
	}
}

// callFunction makes cells call their sandbox's first host function.
func (r *rig) callFunction() {
	r.fake.Handle("lookup", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
		value, err := call.Sandbox.Request.Spec.Functions[0].Call(ctx, json.RawMessage(`{"id":7}`))
		if err != nil {
			return cellar.Result{Error: &cellar.Exception{Name: "HostFunctionError", Message: err.Error()}}, nil
		}
		encoded, err := json.Marshal(value)
		return cellar.Result{Hint: string(encoded)}, err
	})
}

const lookupFunction = `{"functions":[{"name":"lookup","schema":{"properties":{"id":{"type":"integer"}}}}]}`

func TestTheClientAnswersHostFunctions(t *testing.T) {
	r := newRig(t)
	r.callFunction()
	sandbox := r.sandbox(lookupFunction)
	for answer, want := range map[string]string{`{"result":[9007199254740993]}`: "[9007199254740993]", `{}`: `"hint":"null"`, `{"error":"no such order"}`: "no such order"} {
		events := r.stream(sandbox+"/run", `{"code":"lookup"}`)
		call := "POST /v1/calls/" + parse[api.Call](t, events.next("call", `"name":"lookup"`, `"arguments":{"id":7}`)).ID
		r.as("bob-token").do(call, answer).fails(404, api.NotRunning)
		r.do(call, answer).is(204)
		events.next("result", want)
		r.do(call, answer).fails(404, api.NotRunning)
	}
	r.do("POST "+sandbox+"/run", `{"code":"lookup"}`).is(200, "HostFunctionError", "text/event-stream")
	r.do("POST /v1/sandboxes", `{"functions":[{"name":"a b"}]}`).fails(400, api.Invalid, "Python name")
}

func TestShutdownLetsRunningCellsFinish(t *testing.T) {
	r := newRig(t, func(s *setup) { s.config.ShutdownGrace = time.Minute })
	r.callFunction()
	events := r.stream(r.sandbox(lookupFunction)+"/run", `{"code":"lookup"}`)
	call := parse[api.Call](t, events.next("call"))
	go func() { _ = r.stop() }()
	eventually(t, "the server drains", func() bool { return r.do("GET /healthz", "").status == 503 })
	r.do("POST /v1/sandboxes", "").fails(503, api.ShuttingDown)
	r.do("POST /v1/calls/"+call.ID, `{"result":1}`).is(204)
	events.next("result", `"status":"ok"`)
}

func TestShutdownInterruptsCellsAfterItsGrace(t *testing.T) {
	r := newRig(t)
	r.hang()
	events := r.stream(r.sandbox("")+"/run", `{"code":"hang"}`)
	must(t, r.stop())
	events.next("stdout")
	events.next("result", `"status":"cancelled"`)
}

func TestAMistakenBodyIsToldWhatToSend(t *testing.T) {
	r := newRig(t)
	for body, want := range map[string]string{
		`{"limits":{"memory_bytes":1e9}}`: "give a whole number", `{"ttl_seconds":"1m"}`: "give a number", `{"env":{"A":1}}`: "give a string",
		`{"no_recovery":1}`: "give true or false", `{"functions":{}}`: "give a list", `{"limits":1}`: "give an object",
	} {
		r.do("POST /v1/sandboxes", body).fails(400, api.Invalid, want)
	}
	r.do("POST /v1/run", `{"code":"1","files":[{"path":"a","content":"hello world"}]}`).fails(400, api.Invalid, "not base64")
	file := r.sandbox("") + "/files/a.csv"
	r.do("PUT "+file, "--x", "Content-Type", "multipart/form-data; boundary=x").fails(400, api.Invalid, "curl -T")
	r.do("GET "+file, "").is(404)
}
