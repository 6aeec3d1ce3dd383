package server

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http/httptest"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/e2b"
)

// floods are values for a field that cost a decoder far more than their size.
func floods(size int) map[string]string {
	return map[string]string{
		"objects": "[" + strings.Repeat("{},", size/3) + "{}]",
		"members": "{" + strings.Repeat(`"":"",`, size/6) + `"":""}`,
		"lists":   "[" + strings.Repeat("[[]],", size/5) + "0]",
		"depth":   strings.Repeat("[", size/2) + strings.Repeat("]", size/2),
	}
}

// frugal fails if the request is taken, or allocates many times its size. Reading a body takes three times that.
func frugal(t *testing.T, what string, size int, request func() reply) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	answer := request()
	runtime.ReadMemStats(&after)
	if allocated := int(after.TotalAlloc - before.TotalAlloc); allocated > 10*size || answer.status == 500 {
		t.Errorf("%s: %d bytes took %d, and got %d %.200s", what, size, allocated, answer.status, answer.body)
	}
}

// The soak's section "requests" does this at full size, in a process whose memory is capped.
func TestNoFieldOfAnyRouteCostsManyTimesItsSize(t *testing.T) {
	const size = 1 << 20
	r := newRig(t)
	type schema struct {
		Ref        string `json:"$ref"`
		Properties map[string]struct{ Type any }
	}
	document := parse[struct {
		Paths map[string]map[string]struct {
			RequestBody struct {
				Content map[string]struct{ Schema schema }
			}
		}
		Components struct{ Schemas map[string]schema }
	}](t, r.do("GET /openapi.json", "").is(200).body)
	sandbox, tried, values := r.sandbox(""), 0, floods(size)
	for path, operations := range document.Paths {
		path = regexp.MustCompile(`{\w+}`).ReplaceAllString(strings.Replace(path, "/v1/sandboxes/{id}", sandbox, 1), "1")
		for method, operation := range operations {
			body, takesJSON := operation.RequestBody.Content["application/json"]
			fields := document.Components.Schemas[strings.TrimPrefix(body.Schema.Ref, "#/components/schemas/")].Properties
			if takesJSON && len(fields) == 0 {
				t.Errorf("%s %s has a body, and no field of it is tried", method, path)
			}
			for n, field := range slices.Sorted(maps.Keys(fields)) {
				if kind := fields[field].Type; n > 0 && (kind == "string" || kind == "number" || kind == "boolean") {
					continue
				}
				for name, value := range values {
					request, text := strings.ToUpper(method)+" "+path, `{"`+field+`":`+value+"}"
					frugal(t, request+" with "+name+" in "+field, size, func() reply { return r.do(request, text) })
					tried++
				}
			}
		}
	}
	if tried < 80 {
		t.Errorf("only %d bodies were tried", tried)
	}
	r.do("POST /v1/run", `{"code":"1","files":`+values["objects"]+"}").fails(413, api.TooLarge, "100000")
}

func TestNoMessageOfAnotherProtocolDoes(t *testing.T) {
	const size = 1 << 20
	r := newRig(t)
	sdk := r.e2bSandbox(`{}`)
	mcpHeaders := []string{"Content-Type", "application/json", "Accept", "application/json, text/event-stream"}
	greeting := r.do("POST /mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"a","version":"1"}}}`, mcpHeaders...)
	mcpHeaders = append(mcpHeaders, "Mcp-Session-Id", greeting.is(200).header.Get("Mcp-Session-Id"))
	for name, value := range floods(size) {
		call := `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"run_python","arguments":{"code":` + value + "}}}"
		frugal(t, "MCP with "+name, size, func() reply { return r.do("POST /mcp", call, mcpHeaders...) })
		frugal(t, "MCP on streams with "+name, size, func() reply {
			_ = ServeMCP(t.Context(), r.manager(), strings.NewReader(call+"\n"), io.Discard)
			return reply{}
		})
		create := `{"templateID":"base","other":` + value + "}"
		frugal(t, "E2B with "+name, size, func() reply { return r.do("POST /sandboxes", create, "X-API-Key", r.token) })
		start := framed(`{"process":{"cmd":"a","args":` + strings.ReplaceAll(value, "{}", `""`) + "}}")
		frugal(t, "a frame of E2B's with "+name, size, func() reply {
			return r.do("POST /process.Process/Start", start, sdk.headers("Content-Type", connectStream)...)
		})
		program := `{"code":"1","fetch_files":` + strings.ReplaceAll(value, "{}", `""`) + "}"
		frugal(t, "SandboxFusion with "+name, size, func() reply { return r.do("POST /run_code", program) })
	}
}

// direct is do without a connection, on which the refusal of a body that is not read may be lost.
func (r *rig) direct(request, body string, headers ...string) reply {
	method, path, _ := strings.Cut(request, " ")
	sent, answer := httptest.NewRequestWithContext(r.t.Context(), method, "http://localhost"+path, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		sent.Header.Set(headers[i], headers[i+1])
	}
	r.server.ServeHTTP(answer, sent)
	return reply{r.t, request, answer.Code, answer.Header(), answer.Body.String()}
}

func TestNoRouteOfE2BsDoes(t *testing.T) {
	const size = 1 << 20
	r := newRig(t)
	objects := floods(size)["objects"]
	bodies := map[string]string{"objects": `{"other":` + objects + "}", "a long path": `{"path":"` + strings.Repeat("a/", size/2) + `"}`}
	for _, route := range e2b.New().Routes() {
		if method, _, _ := strings.Cut(route.Pattern, " "); method != "POST" && method != "PUT" {
			continue
		}
		for name, body := range bodies {
			sdk := r.e2bSandbox("")
			request := strings.NewReplacer("{id}", sdk.ID, "{context}", "default").Replace(route.Pattern)
			if name == "objects" || strings.Contains(request, "Filesystem") {
				frugal(t, request+" with "+name, size, func() reply { return r.direct(request, body, sdk.headers("X-API-Key", r.token)...) })
			}
		}
	}
}

func TestTheHeadersOfAFormsPartAreBounded(t *testing.T) {
	r := newRig(t)
	sdk := r.e2bSandbox("")
	upload := func(name string) func() reply {
		var packed strings.Builder
		packer := gzip.NewWriter(&packed)
		const part = "--b\r\nContent-Disposition: form-data; name=%q; filename=%q\r\n\r\n%s\r\n"
		content := strings.Repeat("x", 100_000)
		_, _ = fmt.Fprintf(packer, part+part+"--b--\r\n", "other", "", content, "file", name, content)
		must(t, packer.Close())
		return func() reply {
			return r.direct("POST /files", packed.String(), sdk.headers("Content-Type", "multipart/form-data; boundary=b", "Content-Encoding", "gzip")...)
		}
	}
	upload("/tmp/a")().is(200, "/tmp/a")
	upload("/tmp/a"+strings.Repeat("/", 5000)+".")().is(400, "4096")
	long := upload(strings.Repeat("a/", 4<<20) + "a")
	frugal(t, "a long name", 1<<20, func() reply { return long().is(400, "headers are over") })
}

func TestGradingsResultsCountAgainstTheTenant(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxHeldResults = 1 })
	r.fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: strings.Repeat("x", 900_000)})
		return cellar.Result{}, nil
	})
	for _, request := range []string{"POST /v1/judge", "POST /run_code"} {
		if body := r.do(request, `{"code":"1"}`).is(200).body; len(body) < 900_000 || strings.Count(body, `"cases"`) > 1 {
			t.Errorf("%s got %.200s", request, body)
		}
		r.tenant().Results.Add(1) // another request's
		r.do(request, `{"code":"1"}`).fails(429, api.Full, "output")
		r.tenant().Results.Add(-1)
	}
}

func TestWhatDecodingCostsCountsAgainstTheTenant(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxHeldBodies = 1 << 20 })
	r.tenant().Bodies.Add(1) // another request's
	r.do("POST /v1/run", `{"code":"`+strings.Repeat(" ", 60_000)+`"}`).is(200)
	r.do("POST /v1/run", `{"code":"1","files":`+floods(60_000)["objects"]+"}").fails(429, api.Full)
}

func TestListingsCountAgainstTheTenant(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxHeldResults = 1 })
	for range 12 {
		r.sandbox(`{"metadata":{"a":"` + strings.Repeat("a", 60_000) + `"}}`)
	}
	r.do("GET /v1/sandboxes", "").is(200)
	r.tenant().Results.Add(1) // another request's
	r.do("GET /v1/sandboxes", "").fails(429, api.Full, "answers")
}
