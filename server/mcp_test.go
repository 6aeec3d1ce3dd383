package server

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

var png = pictureOf(8, 8, false)

type bearer struct {
	token string
	next  http.RoundTripper
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+b.token)
	return b.next.RoundTrip(request)
}

type host struct {
	*mcp.ClientSession
	t        *testing.T
	progress chan string
}

// The last revision with sessions, and the first without.
const withSessions, sessionless = "2025-11-25", "2026-07-28"

func connect(t *testing.T, transport mcp.Transport, name, revision string) *host {
	h := &host{t: t, progress: make(chan string, 100)}
	client := mcp.NewClient(&mcp.Implementation{Name: name}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, request *mcp.ProgressNotificationClientRequest) {
			h.progress <- request.Params.Message
		},
	})
	var err error
	h.ClientSession, err = client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	must(t, err)
	if got := h.InitializeResult().ProtocolVersion; got != revision {
		t.Fatalf("asked for the revision %s, and got %s", revision, got)
	}
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func overHTTP(t *testing.T, r *rig) *host { return hostAt(t, r, "test", withSessions) }

func hostAt(t *testing.T, r *rig, name, revision string) *host {
	return connect(t, &mcp.StreamableClientTransport{
		Endpoint: "http://" + r.address + "/mcp", HTTPClient: &http.Client{Transport: bearer{r.token, r.client.Transport}},
	}, name, revision)
}

func overStdio(t *testing.T, r *rig) *host {
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	served := make(chan error)
	go func() {
		err := ServeMCP(context.Background(), r.manager(), serverIn, serverOut)
		_ = serverOut.Close()
		served <- err
	}()
	t.Cleanup(func() { must(t, <-served) })
	return connect(t, &mcp.IOTransport{Reader: clientIn, Writer: clientOut}, "test", sessionless)
}

func onBothTransports(t *testing.T, test func(*testing.T, *rig, *host)) {
	for name, open := range map[string]func(*testing.T, *rig) *host{"http": overHTTP, "stdio": overStdio} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			test(t, r, open(t, r))
		})
	}
}

func (h *host) call(tool, arguments string) *mcp.CallToolResult {
	h.t.Helper()
	result, err := h.CallTool(h.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	must(h.t, err)
	return result
}

func (h *host) says(tool, arguments string, failed bool, want string) *mcp.CallToolResult {
	h.t.Helper()
	result := h.call(tool, arguments)
	if text := result.Content[0].(*mcp.TextContent).Text; result.IsError != failed || !strings.Contains(text, want) {
		h.t.Fatalf("%s %.100s: got %.300q (error: %v), want %q (error: %v)", tool, arguments, text, result.IsError, want, failed)
	}
	return result
}

// text joins all the text of a call's result.
func (h *host) text(tool, arguments string) (text string) {
	h.t.Helper()
	for _, content := range h.call(tool, arguments).Content {
		if part, ok := content.(*mcp.TextContent); ok {
			text += part.Text + "\n"
		}
	}
	return text
}

func TestMCPRunsCellsInOneSandbox(t *testing.T) {
	onBothTransports(t, func(t *testing.T, r *rig, h *host) {
		chart := base64.StdEncoding.EncodeToString([]byte(png))
		r.fake.On("plot", cellar.Result{Stdout: strings.Repeat("x", 100_000), Displays: []cellar.Display{
			{"image/png": chart, "text/plain": "<Figure>"}, {"image/png": "bm90IGFuIGltYWdl"},
		}})
		r.fake.On("raise", cellar.Result{Error: &cellar.Exception{Name: "KeyError", Message: "'a'"}})
		r.fake.On("echo", cellar.Result{Stdout: "echoed"})

		result := h.says("run_python", `{"code":"plot"}`, false, "Image 2 is left out")
		if image, ok := result.Content[1].(*mcp.ImageContent); !ok || string(image.Data) != png || image.MIMEType != "image/png" || len(result.Content) != 2 {
			t.Errorf("got the content %v, want the text and one chart", result.Content)
		}
		structured, err := json.Marshal(result.StructuredContent)
		must(t, err)
		if got := parse[cellar.Result](t, string(structured)); got.Status != "ok" || got.TruncatedBytes == 0 || len(structured) > 32<<10 || strings.Contains(string(structured), chart) {
			t.Errorf("the structured result is %d bytes: %.200s", len(structured), structured)
		}
		h.says("run_python", `{"code":"raise"}`, true, "KeyError: 'a'")
		h.says("run_shell", `{"command":"echo"}`, false, "echoed")
		h.says("run_python", `{"source":"1"}`, true, `"code"`)

		made := r.fake.Sandboxes()
		checkpoint := cellartest.Control{Kernel: "default", Action: cellar.KernelCheckpoint}
		if len(made) != 1 || !slices.Equal(made[0].Controls(), []cellartest.Control{checkpoint, checkpoint}) {
			t.Fatalf("got %d sandboxes and the controls %v, want one, with a checkpoint after each cell", len(made), made[0].Controls())
		}
		made[0].Kill()
		h.says("run_python", `{"code":"1"}`, false, "This is a new sandbox")
		must(t, h.Close())
		eventually(t, "the sandbox ends with the session", func() bool { return r.fake.Sandboxes()[1].Err() != nil })
	})
}

func TestMCPListsTools(t *testing.T) {
	onBothTransports(t, func(t *testing.T, _ *rig, h *host) {
		list, err := h.ListTools(t.Context(), nil)
		must(t, err)
		var names []string
		for _, tool := range list.Tools {
			names = append(names, tool.Name)
			if tool.Name == "run_python" && (!strings.Contains(tool.Description, "Python 3.12.0") || tool.OutputSchema == nil) {
				t.Errorf("run_python is %+v", tool)
			}
		}
		if want := []string{"list_files", "read_file", "run_python", "run_shell", "show_images", "start_server", "wait", "write_file"}; !slices.Equal(names, want) {
			t.Errorf("got %v, want %v", names, want)
		}
	})
}

func TestMCPProgressAndCancellation(t *testing.T) {
	onBothTransports(t, func(t *testing.T, r *rig, h *host) {
		stopped := r.hang()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		call := &mcp.CallToolParams{Name: "run_python", Arguments: map[string]any{"code": "hang"}}
		call.SetProgressToken("p")
		go func() { _, _ = h.CallTool(ctx, call) }()
		eventually(t, "output comes as progress", func() bool { return <-h.progress == "started\n" })
		cancel()
		<-stopped
		if result := h.call("run_python", `{"code":"1"}`).StructuredContent.(map[string]any); result["cell"] != 2.0 || result["state"] != "kept" {
			t.Errorf("the next cell gave %v", result)
		}
	})
}

func TestMCPFiles(t *testing.T) {
	h := overStdio(t, newRig(t))
	h.says("list_files", `{}`, false, "empty")
	h.says("write_file", `{"path":"d/long.txt","content":"a`+strings.Repeat("é", 10_000)+`end"}`, false, "Wrote")
	h.says("read_file", `{"path":"d/long.txt"}`, false, "é\n[the file goes on: read it with offset 16383]")
	h.says("read_file", `{"path":"d/long.txt","offset":16383}`, false, "éend")
	h.says("list_files", `{"path":"d"}`, false, "d/long.txt (19.5 KiB)")

	h.says("write_file", `{"path":"a.png","base64":true,"content":"`+base64.StdEncoding.EncodeToString([]byte(png))+`"}`, false, "Wrote")
	if image, ok := h.call("read_file", `{"path":"a.png"}`).Content[0].(*mcp.ImageContent); !ok || string(image.Data) != png {
		t.Errorf("an image was read as %v", image)
	}
	h.says("write_file", `{"path":"a.bin","base64":true,"content":"AAE="}`, false, "2 B")
	h.says("read_file", `{"path":"a.bin"}`, true, "base64")
	if blob := h.call("read_file", `{"path":"a.bin","base64":true}`).Content[0].(*mcp.EmbeddedResource).Resource.Blob; string(blob) != "\x00\x01" {
		t.Errorf("got the bytes %q", blob)
	}
	h.says("write_file", `{"path":"a.bin","base64":true,"content":"!"}`, true, "not base64")
	h.says("read_file", `{"path":"../x"}`, true, "outside the workspace")
}

func TestMCPSessionsAreApart(t *testing.T) {
	r := newRig(t)
	first, second := overHTTP(t, r), overHTTP(t, r)
	first.says("write_file", `{"path":"a","content":"1"}`, false, "Wrote")
	second.says("list_files", `{}`, false, "empty")
	list := func(token string) reply {
		return r.as(token).do("POST /mcp", `{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":"list_files"}}`,
			"Mcp-Session-Id", first.ID(), "Content-Type", "application/json", "Accept", "application/json, text/event-stream")
	}
	list("bob-token").is(404)
	r.as("bob-token").do("DELETE /mcp", "", "Mcp-Session-Id", first.ID()).is(404)
	list("ann-token").is(200, "a (1 B)")
}

func TestMCPSessionsAreCapped(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxMCPSessions = 1 })
	initialize := func(token string) reply { return r.as(token).postMCP("", initializeMCP) }
	session := initialize("ann-token").is(200).header.Get("Mcp-Session-Id")
	initialize("ann-token").is(429)
	initialize("bob-token").is(200)
	r.do("DELETE /mcp", "", "Mcp-Session-Id", session).is(204)
	initialize("ann-token").is(200)
}

func TestMCPWithoutStateOffersPythonExec(t *testing.T) {
	fake := &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureIsolation}}
	fake.On("", cellar.Result{Stdout: "once"})
	h := overStdio(t, newRig(t, func(s *setup) { s.backend = fake }))
	if list, err := h.ListTools(t.Context(), nil); err != nil || len(list.Tools) != 3 || list.Tools[0].Name != "python_exec" {
		t.Fatalf("got %v, %v", list, err)
	}
	h.says("python_exec", `{"code":"1"}`, false, "once")
}
