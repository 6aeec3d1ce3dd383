package server

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

var handlePattern = regexp.MustCompile(`sbx_[a-z2-7]{26}`)

// start writes a file in a sandbox of its own, and returns the start of arguments that name that.
func (h *host) start() string {
	h.t.Helper()
	said := h.text("write_file", `{"path":"a","content":"1","sandbox":null}`)
	if !strings.Contains(said, "Wrote") || !strings.Contains(said, "started empty") {
		h.t.Fatalf("got %q", said)
	}
	return fmt.Sprintf(`{"sandbox":%q`, handlePattern.FindString(said))
}

func fieldsOf(result *mcp.CallToolResult) map[string]any {
	fields, _ := result.StructuredContent.(map[string]any)
	return fields
}

func TestAnMCPHandleOutlastsItsConnection(t *testing.T) {
	for _, revision := range []string{withSessions, sessionless} {
		t.Run(revision, func(t *testing.T) {
			r := newRig(t)
			var last *host
			again := func() *host {
				if last != nil {
					must(t, last.Close())
				}
				last = hostAt(t, r, "test", revision)
				return last
			}
			in := again().start()
			handle := handlePattern.FindString(in)
			if got := fieldsOf(again().call("run_python", in+`,"code":"#`+strings.Repeat("x", 100_000)+`"}`)); got["sandbox"] != handle || got["note"] != nil {
				t.Fatalf("got %v", got)
			}
			again().says("list_files", in+"}", false, "a (1 B)")
			hostAt(t, r.as("bob-token"), "test", revision).says("list_files", in+"}", true, "no sandbox")
			again().says("run_python", `{"code":"1","sandbox":"default"}`, true, "no sandbox")
			if made := len(r.fake.Sandboxes()); made != 1 || strings.Contains(r.do("GET /v1/sandboxes", "").body, handle[4:]) {
				t.Fatalf("%d sandboxes were made, or the list has the handle", made)
			}
			r.fake.Sandboxes()[0].Kill()
			again().says("run_python", in+`,"code":"1"}`, false, "This is a new sandbox")

			r.fake.On("x", cellar.Result{Error: &cellar.Exception{Name: "NameError"}})
			if got := fieldsOf(again().call("run_python", `{"code":"x"}`)); got["state"] != nil || !strings.Contains(fmt.Sprint(got["note"]), "started empty") {
				t.Fatalf("without the handle, got %v", got)
			}
		})
	}
}

func TestAnMCPHandleFromAnotherServerFindsItsSandbox(t *testing.T) {
	r := newRig(t)
	in := hostAt(t, r, "test", sessionless).start()
	overStdio(t, r).says("list_files", in+"}", false, "a (1 B)")
}

func TestAbandonedMCPSandboxesGiveWay(t *testing.T) {
	for _, revision := range []string{withSessions, sessionless} {
		t.Run(revision, func(t *testing.T) {
			r := newRig(t, func(s *setup) { s.config.Tenants[0].Quota = 2 })
			h := hostAt(t, r, "test", sessionless)
			in := h.start()
			h.says("list_files", in+"}", false, "a (1 B)")
			for range 5 {
				once := hostAt(t, r, "test", revision)
				once.start()
				must(t, once.Close())
			}
			h.says("list_files", in+"}", false, "a (1 B)")
		})
	}
}

func TestMCPCallsThatNeedNoSandboxLeaveTheModelItsOwn(t *testing.T) {
	h := hostAt(t, newRig(t).as("bob-token"), "test", sessionless)
	in := h.start()
	_, err := h.ListTools(t.Context(), nil)
	must(t, err)
	if said := h.text("wait", "{}"); handlePattern.MatchString(said) {
		t.Errorf("got another handle: %s", said)
	}
	h.says("list_files", in+"}", false, "a (1 B)")
}

func TestOnlyAnMCPHostThatHasGoneLosesItsPlace(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MCPAbandonedAfter, s.MaxMCPSessions = 0, 1 }).as("bob-token")
	h := hostAt(t, r, "test", sessionless)
	h.says("list_files", h.start()+"}", false, "a (1 B)")
	gone := r.postMCP("", initializeMCP).is(200).header.Get("Mcp-Session-Id")
	overHTTP(t, r).start() // it holds a stream open
	r.postMCP(gone, `{"jsonrpc":"2.0","id":2,"method":"ping"}`).is(404)
	r.postMCP("", initializeMCP).is(429)
	h.says("list_files", "{}", true, "quota")
}

func TestAnMCPSessionKeepsItsPlaceWhileItsCodeRuns(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MCPAbandonedAfter, s.MaxMCPSessions, s.MCPAnswerTime = 0, 1, time.Millisecond })
	r.fake.Handle("hang", cellartest.Hang)
	session := r.postMCP("", initializeMCP).is(200).header.Get("Mcp-Session-Id")
	r.postMCP(session, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_python","arguments":{"code":"hang"}}}`).is(200, "Still running")
	r.postMCP("", initializeMCP).is(429)
}

func TestALongMCPCallIsAnsweredAndGoesOn(t *testing.T) {
	for _, revision := range []string{withSessions, sessionless} {
		t.Run(revision, func(t *testing.T) {
			r := newRig(t, func(s *setup) { s.MCPAnswerTime = 20 * time.Millisecond })
			finish := make(chan struct{})
			r.fake.Handle("slow", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
				call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "\r1%\r50%\n"})
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return cellar.Result{Text: "42"}, nil
			})
			first := hostAt(t, r, "test", revision)
			got := fieldsOf(first.says("run_python", `{"code":"slow"}`, false, "Still running"))
			if got["status"] != "running" || !strings.Contains(got["note"].(string), "`wait`") {
				t.Fatalf("got %v", got)
			}
			must(t, first.Close())
			h, in := hostAt(t, r, "test", revision), fmt.Sprintf(`{"sandbox":%q`, got["sandbox"])
			waitFor := func(more, field, want string) {
				eventually(t, field+" is "+want, func() bool { got = fieldsOf(h.call("wait", in+more+"}")); return got[field] == want })
			}
			waitFor("", "stdout", "50%\n")
			close(finish)
			if waitFor("", "status", "ok"); got["text"] != "42" || got["note"] != nil {
				t.Fatalf("got %v", got)
			}
			h.says("wait", in+"}", true, "nothing to wait for")

			r.hang()
			h.says("run_shell", in+`,"command":"hang"}`, false, "Still running")
			waitFor("", "stdout", "started\n")
			waitFor(`,"stop":true`, "status", "cancelled")
		})
	}
}

func TestAnMCPStopReachesTheCallThatStillRuns(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MCPAnswerTime = 200 * time.Millisecond })
	finish := make(chan struct{})
	r.fake.Handle("slow", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "old\n"})
		call.Output(cellar.Output{Kind: cellar.OutputClear})
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "new\n"})
		<-finish
		return cellar.Result{Text: "42"}, nil
	})
	r.hang()
	h := hostAt(t, r, "test", sessionless)
	in := fmt.Sprintf(`{"sandbox":%q`, fieldsOf(h.says("run_python", `{"code":"slow"}`, false, "Still running"))["sandbox"])
	eventually(t, "the output so far is cleared", func() bool { return fieldsOf(h.call("wait", in+"}"))["stdout"] == "new\n" })
	close(finish)
	h.says("run_shell", in+`,"command":"hang"}`, false, "Still running")
	if got := fieldsOf(h.call("wait", in+`,"stop":true}`)); got["text"] != nil {
		t.Fatalf("the stop went to the cell that had ended: %v", got)
	}
	h.says("wait", in+"}", false, "42")
	overStdio(t, r).says("wait", in+"}", true, "restart")
}

func TestASessionlessMCPCallIsCancelledWithItsRequest(t *testing.T) {
	r := newRig(t)
	stopped, h := r.hang(), hostAt(t, r, "test", sessionless)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	call := &mcp.CallToolParams{Name: "run_python", Arguments: map[string]any{"code": "hang"}}
	call.SetProgressToken("p")
	go func() { _, _ = h.CallTool(ctx, call) }()
	eventually(t, "output comes as progress", func() bool { return <-h.progress == "started\n" })
	cancel()
	select {
	case <-stopped:
	case <-time.After(40 * time.Second):
		t.Fatal("the cell runs on")
	}
}
