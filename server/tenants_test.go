package server

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func TestTenantsAreReplacedWhileTheServerRuns(t *testing.T) {
	r := newRig(t)
	sandbox := r.sandbox("")
	tenants := []Tenant{{Name: "ann", Tokens: []string{"new"}, Quota: 1}, {Name: "cy", Tokens: []string{"cy"}}}
	if r.server.SetTenants(append(tenants, Tenant{Name: "di", Tokens: []string{"cy"}})) == nil {
		t.Error("two tenants were given one token")
	}
	r.sandbox("") // so nothing has changed

	must(t, r.server.SetTenants(tenants))
	r.do("GET "+sandbox, "").fails(401, api.Unauthorized)
	r.as("bob-token").do("GET /v1/info", "").fails(401, api.Unauthorized)
	r.as("new").do("GET "+sandbox, "").is(200)
	r.as("new").do("POST /v1/sandboxes", "").fails(429, api.Full)
	r.as("cy").do("GET "+sandbox, "").fails(404, api.NotFound)
	r.as("cy").do("POST /mcp", `{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"a","version":"1"}}}`,
		"Content-Type", "application/json", "Accept", "application/json, text/event-stream").is(200)

	tenants[0].Quota = 0
	must(t, r.server.SetTenants(tenants))
	r.as("new").sandbox("")
}

func TestStrangersKeepNobodyOut(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxConnections, s.HeaderTimeout = 8, time.Hour })
	r.hang()
	events := r.stream(r.sandbox("")+"/run", `{"code":"hang","execution_id":"e"}`)
	first := r.dial()
	for range 20 {
		_, _ = io.WriteString(r.dial(), "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
	}
	answerOf(t, first) // it has been closed
	r.do("POST /v1/executions/e/cancel", "").is(204)
	events.next("stdout")
	events.next("result", "cancelled")
}

func TestATenantReadsItsOwnTotals(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.manager.Budget, s.manager.WorkspaceDir = &cellar.Budget{Memory: 4 << 30}, t.TempDir()
		s.config.Tenants[0].Share = cellar.Share{Memory: 1 << 30, Disk: 1 << 20}
	})
	r.fake.On("", cellar.Result{CPUMS: 40, PeakMemoryBytes: 77})
	sandbox := r.sandbox(`{"key":"k"}`)
	r.do("POST "+sandbox+"/run", `{"code":"1"}`).is(200, `"cpu_ms":40`, `"peak_memory_bytes":77`)
	r.do("POST /v1/run", `{"code":"1"}`).is(200)
	account := parse[api.Account](t, r.do("GET /v1/usage", "").is(200).body)
	if account.CPUMS != 80 || account.Executions != 2 || account.SandboxesMade != 2 || account.Memory.ShareBytes != 1<<30 ||
		account.Disk.ShareBytes != 1<<20 || len(account.Sandboxes) != 1 || account.Sandboxes[0].CPUMS != 40 {
		t.Errorf("got %+v", account)
	}
	r.as("bob-token").do("GET /v1/usage", "").is(200, `"cpu_ms":0`, `"sandboxes":[]`)
	r.do("PUT "+sandbox+"/files/a", strings.Repeat("a", 1<<10)).is(204)
	r.do("PUT "+sandbox+"/files/b", strings.Repeat("b", 1<<20+1<<16)).fails(507, api.DiskFull, "share of 1 MiB")
	r.do("GET /metrics", "").is(200, `cellar_budget_bytes{resource="memory"} 4.294967296e+09`, `cellar_server_full_total{action="refused",resource="disk"} 0`)
}

func TestAFullDiskIsTheServers(t *testing.T) {
	r := newRig(t, func(s *setup) { s.manager.Budget, s.manager.WorkspaceDir = &cellar.Budget{Disk: 1 << 20}, t.TempDir() })
	r.do("PUT "+r.sandbox(`{"key":"k"}`)+"/files/a", strings.Repeat("a", 1<<20+1<<16)).fails(429, api.Full, "the server was full", "disk")
	r.do("GET /metrics", "").is(200, `cellar_server_full_total{action="refused",resource="disk"} 1`)
}

func TestARequestNarrowsItsNetwork(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.manager.Spec.Network = cellar.Network{Allow: []string{"*.example.com"}, AllowPrivate: []string{"db.internal:80"}, PackageIndex: true}
	})
	for options, want := range map[string]string{
		`{}`:             "*.example.com db.internal:80 pip",
		`{"network":{}}`: "",
		`{"network":{"allow":["API.example.com"]}}`:                  "api.example.com",
		`{"network":{"allow":["db.internal"],"package_index":true}}`: "db.internal:80 pip",
		`{"network":{"allow":["*"]}}`:                                "*.example.com db.internal:80",
	} {
		sandbox := r.sandbox(options)
		r.do("POST "+sandbox+"/fork", "").is(201)
		made := r.fake.Sandboxes()
		for _, each := range made[len(made)-2:] {
			network := each.Request.Spec.Network
			got := slices.Concat(network.Allow, network.AllowPrivate)
			if network.PackageIndex {
				got = append(got, "pip")
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s reaches %q, want %q", options, got, want)
			}
		}
	}
	for _, host := range []string{"example.org", "a.example.com:22", "db.internal:81", "http://a.example.com"} {
		r.do("POST /v1/sandboxes", `{"network":{"allow":["`+host+`"]}}`).fails(400, api.Invalid, host)
	}
}
