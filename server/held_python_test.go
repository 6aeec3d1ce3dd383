package server

import (
	"fmt"
	"strings"
	"testing"
)

func TestATenantsLargeResultsAreBoundedTogether(t *testing.T) {
	r := newRig(t, withPython(t, "local"), func(s *setup) {
		s.MaxHeldResults = 3 << 20
		s.config.Tenants = append(s.config.Tenants, Tenant{Name: "operator", Tokens: []string{"operator-token"}, Operator: true})
	})
	const (
		large   = `display({'text/html': 'x' * (3 << 20)}, raw=True)`
		refused = "filling the server's memory"
	)
	cell := func(code string) string { return fmt.Sprintf(`{"code":%q}`, code) }
	hog := func(r *rig) *events {
		held := r.stream(r.sandbox("")+"/run", cell(large+"\nimport time; time.sleep(600)"))
		held.next("display")
		return held
	}
	sandbox, sdk, host := r.sandbox(""), r.e2bSandbox(`{}`), overHTTP(t, r)
	held := hog(r)

	// Those that are skipped must not use up the cell's credit.
	r.do("POST "+sandbox+"/run", cell("for _ in range(3): "+large+"\n6 * 7")).is(200, `"status":"ok"`, `"text":"42"`, `"dropped_displays":3`, refused)
	r.do("POST "+sandbox+"/run", cell("raise ValueError('x' * (3 << 20))")).is(200, `"status":"error"`, "too large")
	r.do("POST /v1/run", cell("open('a', 'w').write('x' * (3 << 20))")).is(200, `"size":3145728,"mime_type":"application/octet-stream"}`, refused)
	sdk.inside("POST /execute", cell(large)).is(200, refused)
	host.says("run_python", cell(large), false, refused)

	whole := func(r *rig, code string) bool {
		return strings.Contains(r.do("POST /v1/run", cell(code)).is(200).body, strings.Repeat("x", 512<<10))
	}
	operator := r.as("operator-token")
	hog(operator)
	if !whole(r, strings.Replace(large, "3 << 20", "512 << 10", 1)) || !whole(r.as("bob-token"), large) || !whole(operator, large) {
		t.Error("a chart of an ordinary size, another tenant's or an operator's was left out")
	}
	must(t, held.body.Close())
	eventually(t, "there is room again", func() bool { return whole(r, large) })
	host.says("run_python", cell(large+"\n6 * 7"), false, "42")
	eventually(t, "all is given back", func() bool { return r.tenant().Results.Load() == 0 })
}
