package server

import (
	"encoding/binary"
	"io"
	"maps"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/api"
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
	if allocated := int(after.TotalAlloc - before.TotalAlloc); allocated > 10*size || answer.status >= 500 {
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
			body := operation.RequestBody.Content["application/json"].Schema
			fields := document.Components.Schemas[strings.TrimPrefix(body.Ref, "#/components/schemas/")].Properties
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
		start := `{"process":{"cmd":"a","args":` + strings.ReplaceAll(value, "{}", `""`) + "}}"
		framed := string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(start)))) + start
		frugal(t, "a frame of E2B's with "+name, size, func() reply {
			return r.do("POST /process.Process/Start", framed, append(sdk.headers(), "Content-Type", "application/connect+json")...)
		})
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
