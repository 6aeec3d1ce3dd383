package server

import (
	"encoding/json"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func TestALargeResultIsNotCopiedOnItsWayOut(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector empties sync.Pool at random, so package json allocates its buffer again and again")
	}
	const size = 8 << 20
	r := newRig(t, withHistory)
	r.fake.On("", cellar.Result{
		Displays: []cellar.Display{{"image/png": strings.Repeat("A", size)}, {"application/json": json.RawMessage("[1]")}},
		Files:    []cellar.File{{Path: "a", Content: make([]byte, size)}},
	})
	sandbox, sdk := r.sandbox(""), r.e2bSandbox(`{}`)
	for name, c := range map[string]struct {
		path    string
		headers []string
	}{
		"plain":    {sandbox + "/run", nil},
		"streamed": {sandbox + "/run", []string{"Accept", api.EventStream}},
		"E2B":      {"/execute", sdk.headers()},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		response := r.open("POST "+c.path, strings.NewReader(`{"code":"1","file_contents":true}`), c.headers...)
		sent, err := io.Copy(io.Discard, response.Body)
		must(t, err)
		must(t, response.Body.Close())
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; sent < size || allocated > 2*size { // the fake copies the file once
			t.Errorf("%s: sending %d bytes took %d", name, sent, allocated)
		}
	}
}

func TestATenantLeavesConnectionsForTheOthers(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxConnections = 8 })
	r.hang()
	sandbox, sdk := r.sandbox(""), r.e2bSandbox(`{}`)
	for _, id := range []string{"a", "b", "c", "d"} {
		r.stream(sandbox+"/shell", `{"command":"hang","execution_id":"`+id+`"}`).next("stdout")
	}
	r.do("GET "+sandbox, "").fails(429, api.Full, "4 requests in progress")
	sdk.inside("POST /execute", `{"code":"1"}`).is(429)
	r.as("bob-token").do("POST /v1/run", `{"code":"1"}`).is(200)
	r.do("POST /v1/executions/a/cancel", "").is(204)
	eventually(t, "there is room again", func() bool { return r.do("GET "+sandbox, "").status == 200 })
}

func TestAQueryThatWouldBeIgnoredIsRefused(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox(`{"key":"k"}`)
	r.do("PUT "+sandbox+"/files/why", "kept").is(204)
	for _, request := range []string{
		"DELETE " + sandbox + "/files/why?.txt", "DELETE /v1/artifacts?key=k&name=a", "DELETE /v1/artifacts?key=k&version=1",
		"GET /v1/sandboxes?kye=j", "GET /v1/sandboxes?key=j;", "GET /v1/sandboxes?key=%", "GET /v1/sandboxes?key=k&key=j",
	} {
		r.do(request, "").fails(400, api.Invalid)
	}
	r.do("GET "+sandbox+"/files/why", "").is(200, "kept")
	r.do("GET /v1/sandboxes?key=", "").is(200, `"sandboxes":[]`)
	r.do("GET /healthz?probe=1", "").is(200)
}
