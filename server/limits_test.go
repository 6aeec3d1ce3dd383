package server

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// slowToBuild is a back end whose environment "slow" is never ready.
type slowToBuild struct {
	cellar.Backend
	building chan struct{}
}

func (b slowToBuild) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	if request.Spec.Environment == "slow" {
		b.building <- struct{}{}
		<-ctx.Done()
	}
	return b.Backend.Create(ctx, request)
}

func TestASlowEnvironmentHoldsUpNoOtherCallersTools(t *testing.T) {
	building := make(chan struct{}, 1)
	r := newRig(t, func(s *setup) { s.backend = slowToBuild{s.backend, building} })
	toolbox := tenancy.NewToolbox(r.manager())
	go toolbox.Tools(t.Context(), "slow")
	<-building
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	described := make(chan string, 1)
	go func() {
		toolbox.Tools(ended, "slow")
		described <- toolbox.Tools(t.Context(), "")[0].Description
	}()
	eventually(t, "the other callers have their answers", func() bool { return len(described) > 0 })
	if description := <-described; !strings.Contains(description, "Python 3.12.0") {
		t.Fatalf("got %q", description)
	}
}

func TestASlowEnvironmentHoldsUpNoShutdown(t *testing.T) {
	building := make(chan struct{}, 1)
	r := newRig(t, func(s *setup) { s.backend, s.manager.Spec.Environment = slowToBuild{s.backend, building}, "slow" })
	h := overHTTP(t, r)
	go func() { _, _ = h.ListTools(t.Context(), nil) }()
	<-building
	stopped := make(chan error, 1)
	go func() { stopped <- r.stop() }()
	eventually(t, "the server has stopped", func() bool { return len(stopped) > 0 })
}

func TestATenantsWaitingBodiesAreBoundedTogether(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxHeldBodies = 3 << 20 })
	r.hang()
	padded := func(field, code string, size int) string {
		return fmt.Sprintf(`{%q:"%s%s"}`, field, code, strings.Repeat(" ", size))
	}
	sandbox := r.sandbox("")
	session := r.postMCP("", initializeMCP).is(200).header.Get("Mcp-Session-Id")
	held := r.stream(sandbox+"/shell", padded("command", "hang", 2<<20))
	held.next("stdout")

	// The server hangs up on a body that it refuses, which a client may notice before the answer.
	status := func(path, body string, headers ...string) int {
		request, err := http.NewRequest(http.MethodPost, "http://"+r.address+path, strings.NewReader(body))
		must(t, err)
		request.Header = http.Header{"Authorization": {"Bearer " + r.token}, "Mcp-Session-Id": headers}
		response, err := r.client.Do(request)
		if err != nil {
			return 0
		}
		must(t, response.Body.Close())
		return response.StatusCode
	}
	large := padded("code", "1", 5<<18)
	eventually(t, "a cell is refused", func() bool { return status(sandbox+"/run", large) == 429 })
	eventually(t, "an MCP message is refused", func() bool { return status("/mcp", large, session) == 429 })
	r.do("POST "+sandbox+"/run", `{"code":"1"}`).is(200)
	r.as("bob-token").do("POST /v1/run", large).is(200)
	must(t, held.body.Close())
	eventually(t, "there is room again", func() bool { return status(sandbox+"/run", large) == 200 })
	eventually(t, "a body that is alone may be of any size", func() bool { return status(sandbox+"/run", padded("code", "1", 7<<19)) == 200 })
}

func TestAHostThatCouldNeverMatchIsRefused(t *testing.T) {
	manager := newRig(t).manager()
	for host, good := range map[string]bool{
		"example.com": true, "*": true, "::1": true, "cellar_1": true,
		"example.com:8700": false, "https://example.com": false, "*.example.com": false, "a,b": false, "": false,
	} {
		if _, err := New(manager, Config{Tenants: []Tenant{{Name: "a", Tokens: []string{"a"}}}, Hosts: []string{host}}); (err == nil) != good {
			t.Errorf("%q gave %v", host, err)
		}
	}
}
