package server

import (
	"context"
	"net/http"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/api"
)

func TestSnapshotsForksAndPauses(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	r := newRig(t)
	sandbox := r.sandbox(`{"key":"k"}`)
	r.do("PUT "+sandbox+"/files/a", "first").is(http.StatusNoContent)
	snapshot := parse[api.Snapshot](t, r.do("POST "+sandbox+"/snapshots", `{"name":"loaded"}`).is(http.StatusCreated).body)
	r.do("PUT "+sandbox+"/files/a", "second").is(http.StatusNoContent)

	forks := parse[api.SandboxList](t, r.do("POST "+sandbox+"/fork", `{"count":2}`).is(http.StatusCreated).body)
	r.do("GET /v1/sandboxes/"+forks.Sandboxes[1].ID+"/files/a", "").is(http.StatusOK, "second")
	r.do("POST "+sandbox+"/fork", `{"count":0}`).fails(http.StatusBadRequest, api.Invalid)
	r.do("POST "+sandbox+"/rollback", `{"snapshot":"loaded"}`).is(http.StatusNoContent)
	r.do("POST "+sandbox+"/pause", "").is(http.StatusNoContent)
	r.do("GET "+sandbox, "").is(http.StatusOK, `"state":"paused"`)
	r.do("GET /metrics", "").is(http.StatusOK, "cellar_paused_sandboxes 1", "cellar_sandboxes 2")
	r.do("GET "+sandbox+"/files/a", "").is(http.StatusOK, "first")
	r.do("GET "+sandbox, "").is(http.StatusOK, `"state":"running"`)

	from := `{"snapshot":"` + snapshot.ID + `"}`
	r.do("GET "+r.sandbox(from)+"/files/a", "").is(http.StatusOK, "first")
	bob := r.as("bob-token")
	bob.do("POST /v1/sandboxes", from).fails(http.StatusNotFound, api.SnapshotNotFound)
	bob.do("DELETE /v1/snapshots/"+snapshot.ID, "").fails(http.StatusNotFound, api.SnapshotNotFound)
	bob.do("GET /v1/snapshots", "").is(http.StatusOK, `"snapshots":[]`)
	r.do("GET /v1/snapshots", "").is(http.StatusOK, snapshot.ID)

	r.do("DELETE /v1/stored?key=k", "").is(http.StatusNoContent)
	r.do("GET /v1/snapshots", "").is(http.StatusOK, `"snapshots":[]`)
	r.do("GET "+sandbox, "").fails(http.StatusNotFound, api.NotFound)
}

func TestTheNextServerRebindsFunctionsAndAppliesItsOwnLimits(t *testing.T) {
	dir := t.TempDir()
	first := newRig(t, func(s *setup) { s.manager.StateDir = dir })
	sandbox := first.sandbox(`{"functions":[{"name":"ask"}],"limits":{"memory_bytes":1073741824}}`)
	must(t, first.manager().Tenant("", 0).Close())

	next := newRig(t, func(s *setup) { s.manager.StateDir, s.manager.Spec.Limits.Memory = dir, 1<<28 })
	next.do("GET "+sandbox, "").is(http.StatusOK, `"memory_bytes":268435456`)
	next.fake.Handle("", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
		_, err := call.Sandbox.Request.Spec.Functions[0].Call(ctx, []byte("{}"))
		return cellar.Result{Text: err.Error()}, nil
	})
	events := next.stream(sandbox+"/run", `{"code":"ask()"}`)
	call := parse[api.Call](t, events.next("call", `"ask"`))
	next.do("POST /v1/calls/"+call.ID, `{"error":"the client's answer"}`).is(http.StatusNoContent)
	events.next("value", "the client's answer")
}
