package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"go.opentelemetry.io/otel/trace"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
)

const initializeMCP = `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`

func (r *rig) postMCP(session, message string, headers ...string) reply {
	r.t.Helper()
	return r.do("POST /mcp", message, append(headers, "Mcp-Session-Id", session, "Content-Type", "application/json", "Accept", "application/json, text/event-stream")...)
}

func TestAnMCPCellJoinsItsOwnRequestsTrace(t *testing.T) {
	r := newRig(t)
	r.fake.Handle("", func(ctx context.Context, _ cellartest.Call) (cellar.Result, error) {
		return cellar.Result{Stdout: "trace " + trace.SpanContextFromContext(ctx).TraceID().String()}, nil
	})
	traceID := func(digit string) string { return strings.Repeat(digit, 32) }
	parent := func(digit string) []string {
		return []string{"Traceparent", "00-" + traceID(digit) + "-00f067aa0ba902b7-01"}
	}
	session := r.postMCP("", initializeMCP, parent("1")...).is(200).header.Get("Mcp-Session-Id")
	const cell = `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_python","arguments":{"code":"1"}}}`
	r.postMCP(session, cell).is(200, "trace "+traceID("0"))
	r.postMCP(session, cell, parent("2")...).is(200, "trace "+traceID("2"))
}

func TestEveryMCPToolSaysThatTheSandboxIsANewOne(t *testing.T) {
	endings := map[string]func(*rig){
		"lost": func(r *rig) { r.fake.Sandboxes()[0].Kill() },
		"deleted": func(r *rig) {
			r.do("DELETE /v1/sandboxes/"+r.fake.Sandboxes()[0].Request.ID, "").is(204)
		},
	}
	for tool, arguments := range map[string]string{
		"run_python": `{"code":"1"}`, "run_shell": `{"command":"ls"}`,
		"list_files": `{}`, "read_file": `{"path":"a"}`, "write_file": `{"path":"b","content":""}`,
	} {
		for ending, end := range endings {
			t.Run(tool+" "+ending, func(t *testing.T) {
				r := newRig(t)
				h := overStdio(t, r)
				if text := h.text("write_file", `{"path":"a","content":"1"}`); strings.Contains(text, "new sandbox") {
					t.Fatalf("the first call says %q", text)
				}
				end(r)
				if text := h.text(tool, arguments); strings.Count(text, "new sandbox") != 1 {
					t.Fatalf("got %q, want to be told once", text)
				}
				if text := h.text("list_files", `{}`); strings.Contains(text, "new sandbox") {
					t.Fatalf("a later call says %q", text)
				}
			})
		}
	}
}

func TestMCPSessionsEndWithTheServer(t *testing.T) {
	for _, ending := range []string{"shutdown", "broken listener"} {
		t.Run(ending, func(t *testing.T) {
			r := newRig(t)
			session := r.postMCP("", initializeMCP).is(200).header.Get("Mcp-Session-Id")
			r.postMCP(session, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"list_files"}}`).is(200, "empty")
			if ending == "shutdown" {
				must(t, r.stop())
			} else {
				broken, err := net.Listen("tcp", "127.0.0.1:0")
				must(t, errors.Join(err, broken.Close()))
				if r.server.Serve(t.Context(), broken) == nil {
					t.Fatal("a broken listener is no error")
				}
			}
			if r.fake.Sandboxes()[0].Err() == nil {
				t.Fatal("the session's sandbox lives on")
			}
		})
	}
}

func TestAnMCPSessionCannotKeepMuchOfItsGreeting(t *testing.T) {
	newRig(t).postMCP("", strings.Replace(initializeMCP, "test", strings.Repeat("x", 1<<20), 1)).fails(413, api.TooLarge)
}

func TestServeMCPReportsABrokenInput(t *testing.T) {
	broken := errors.New("broken")
	if err := ServeMCP(t.Context(), newRig(t).manager(), iotest.ErrReader(broken), io.Discard); !errors.Is(err, broken) {
		t.Fatalf("got %v", err)
	}
}

func TestAMalformedMCPMessageGetsAnErrorAndEndsNothing(t *testing.T) {
	r := newRig(t)
	in, typed := io.Pipe()
	printed, out := io.Pipe()
	served := make(chan error)
	go func() { served <- ServeMCP(t.Context(), r.manager(), in, out) }()
	answers := bufio.NewReader(printed)
	ask := func(line, want string) {
		t.Helper()
		_, err := io.WriteString(typed, line+"\r\n")
		must(t, err)
		if got, _ := answers.ReadString('\n'); !strings.Contains(got, want) {
			t.Fatalf("%.80s got %s, want %s", line, got, want)
		}
	}
	const ping = `{"jsonrpc":"2.0","id":%d,"method":"ping"}`
	ask("\ufeff"+initializeMCP, "serverInfo")
	for line, want := range map[string]string{
		"print(1)": "-32700", `{"jsonrpc":`: "-32700", "{} {}": "-32700", "\xff\x00": "-32700",
		"1": "-32600", "null": "-32600", "{}": `"id":null`, "[]": "-32600", "[1]": "-32600", `{"jsonrpc":"2.0","id":7}`: `"id":7`,
		`{"jsonrpc":"1.0","id":"a","method":"ping"}`: `"id":"a"`, `{"jsonrpc":"2.0","id":{},"method":"ping"}`: "-32600",
	} {
		ask(line, want)
		r.postMCP("", line).is(400, want)
	}
	ask(strings.Repeat("[", 20_000), "-32700")
	ask(strings.Repeat("x", 33<<20), "over 32 MiB")
	ask(`{"jsonrpc":"2.0","id":2,"method":"nothing"}`, "-32601")
	ask(`{"jsonrpc":"2.0","id":3,"method":"tools/call","params":5}`, `"id":3,"error"`)
	ask(fmt.Sprintf("["+ping+`,{"jsonrpc":"2.0","method":"notifications/initialized"},`+ping+"]", 4, 5), "},{")
	ask(fmt.Sprintf("\n"+ping, 6), `"id":6,"result"`)
	must(t, errors.Join(typed.Close(), <-served))
}

func TestReadFileSkipsOnlySoFar(t *testing.T) {
	h := overHTTP(t, newRig(t))
	h.says("write_file", `{"path":"a","content":"a"}`, false, "Wrote")
	h.says("read_file", `{"path":"a","offset":1099511627776}`, true, "1 GiB")
}
