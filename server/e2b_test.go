package server

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/remote"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/server/internal/e2b"
	"github.com/cellar/cellar/server/internal/web"
)

// e2bSandbox is a sandbox as E2B's SDKs hold it.
type e2bSandbox struct {
	*rig    `json:"-"`
	ID      string `json:"sandboxID"`
	Access  string `json:"envdAccessToken"`
	Traffic string `json:"trafficAccessToken"`
}

// keyed calls the control plane, with the rig's token as the API key.
func (r *rig) keyed(request, body string, headers ...string) reply {
	r.t.Helper()
	return r.as("").do(request, body, append(headers, "X-API-Key", r.token)...)
}

func (r *rig) e2bSandbox(options string) e2bSandbox {
	r.t.Helper()
	sandbox := parse[e2bSandbox](r.t, r.keyed("POST /v2/sandboxes", options).is(201).body)
	sandbox.rig = r.as("")
	return sandbox
}

func (s e2bSandbox) headers(more ...string) []string {
	return append([]string{"E2b-Sandbox-Id", s.ID, "X-Access-Token", s.Access, "E2B-Traffic-Access-Token", s.Traffic, "Content-Type", "application/json"}, more...)
}

func (s e2bSandbox) inside(request, body string, headers ...string) reply {
	s.t.Helper()
	return s.do(request, body, s.headers(headers...)...)
}

func (s e2bSandbox) with(access, traffic string) e2bSandbox {
	s.Access, s.Traffic = access, traffic
	return s
}

func (s e2bSandbox) on(r *rig) e2bSandbox {
	s.rig = r.as("")
	return s
}

const connectStream = "application/connect+json"

func framed(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func startOf(command string) string {
	return framed(fmt.Sprintf(`{"process":{"cmd":"/bin/bash","args":["-l","-c",%q]},"stdin":false}`, command))
}

func TestEveryE2BRouteNeedsItsToken(t *testing.T) {
	r := newRig(t)
	sandbox := r.e2bSandbox("")
	fill := strings.NewReplacer("{id}", sandbox.ID, "{context}", "default")
	for _, route := range e2b.New().Routes() {
		request := fill.Replace(route.Pattern)
		if strings.HasPrefix(request, "/") {
			request = "POST " + request
		}
		sandbox.with("", "").inside(request, "{}").is(401)
		sandbox.with("ann-token", "ann-token").inside(request, "{}", "X-API-Key", sandbox.Access).is(401)
	}
	if calls := r.fake.Calls(); len(calls) > 0 || len(r.fake.Sandboxes()) != 1 {
		t.Fatalf("a refused request ran %v or made a sandbox", calls)
	}
	sandbox.inside("GET /health", "").is(204)
}

func TestE2BTokensOpenOneSandboxAndNothingElse(t *testing.T) {
	r := newRig(t)
	ours, sibling, bobs := r.e2bSandbox(""), r.e2bSandbox(""), r.as("bob-token").e2bSandbox("")
	ours.inside("POST /execute", "{}").is(200, "end_of_execution")
	ours.with(ours.Access, "").inside("GET /health", "").is(204)
	ours.with("", ours.Traffic).inside("GET /contexts", "").is(200, `"default"`)

	for _, wrong := range []e2bSandbox{
		ours.with(sibling.Access, sibling.Traffic), ours.with(bobs.Access, bobs.Traffic), ours.with("", sibling.Traffic),
		ours.with(ours.Access, sibling.Traffic), ours.with(sibling.Access, ours.Traffic), ours.with(ours.Traffic, ours.Access),
		ours.with(ours.Access[:len(ours.Access)-1], ""), ours.with(ours.Access[:16], ""), ours.with("", ours.Access),
	} {
		wrong.inside("POST /execute", "{}").is(401)
		wrong.inside("GET /contexts", "").is(401)
	}
	ours.with("", ours.Traffic).inside("POST /execute", "{}").is(401)
	r.as(ours.Access).keyed("GET /v2/sandboxes", "").is(401)
	r.as(ours.Access).do("GET /v1/sandboxes", "").is(401)
	ours.inside("GET /health", "", "E2b-Sandbox-Port", "8000").is(501, "get_host")
}

func TestE2BTenantsAreApart(t *testing.T) {
	r := newRig(t)
	bob := r.as("bob-token")
	path := "/sandboxes/" + r.e2bSandbox("").ID
	for _, request := range []string{"GET " + path, "POST " + path + "/connect", "POST /v2" + path + "/connect", "GET " + path + "/metrics", "DELETE " + path} {
		bob.keyed(request, "{}").is(404, `"code":404`)
	}
	if listed := bob.keyed("GET /v2/sandboxes", "").is(200).body; listed != "[]" {
		t.Fatalf("bob sees %s", listed)
	}
	r.keyed("POST "+path+"/connect", "{}").is(200)

	bob.sandbox("")
	bob.keyed("POST /sandboxes", "{}").is(429, "quota of 1")
}

func TestE2BRequestsAreHeldToTheOperatorsLimits(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.manager.Spec.Limits.TTL = 2 * time.Minute
		s.config.Environments = []string{"data"}
	})
	for options, cause := range map[string]string{
		`{"timeout":121}`: "limit of 120 s", `{"timeout":-1}`: "negative", `{"timeout":1e30}`: `\"timeout\"`, `[]`: "JSON object",
		`{"memoryMB":2049}`: "limit of 2048 MiB", `{"cpuCount":3}`: "--cpus", `{"envVars":{"A=":""}}`: "malformed",
	} {
		r.keyed("POST /v2/sandboxes", options).is(400, cause)
	}
	r.keyed("POST /v2/sandboxes", `{"gpuCount":1}`).is(501, `option \"gpuCount\"`)
	r.keyed("POST /v2/sandboxes", `{"templateID":"other"}`).is(404, "code-interpreter-v1, data")
	if made := r.fake.Sandboxes(); len(made) > 0 {
		t.Fatalf("refused requests made %d sandboxes", len(made))
	}

	// The SDKs before v2 send every option, with its default.
	sandbox := r.e2bSandbox(`{"templateID":"data","memoryMB":512,"secure":true,"autoPause":false,"autoPauseMemory":true,"autoResume":{"enabled":false},"mcp":null}`)
	r.do("GET /v1/sandboxes/"+sandbox.ID, "").is(200, `"environment":"data"`, `"ttl_seconds":120`, `"memory_bytes":536870912`)
	r.keyed("POST /sandboxes/"+sandbox.ID+"/timeout", `{"timeout":121}`).is(400, "--ttl")
	r.keyed("POST /sandboxes/"+sandbox.ID+"/connect", `{"timeout":121}`).is(400, "--ttl")
	r.keyed("GET /sandboxes?template=data", "").is(200, sandbox.ID)
}

func TestE2BMetadataIsTheCallersAlone(t *testing.T) {
	r := newRig(t)
	r.keyed("POST /sandboxes", `{"metadata":{"cellar.tenant":"bob"}}`).is(400, "reserved")
	r.sandbox(`{"metadata":{"cellar.key":"hidden","note":"shown"}}`)
	r.keyed("GET /v2/sandboxes", "").is(200, `"metadata":{"note":"shown"}`)
	if listed := r.keyed("GET /v2/sandboxes?metadata=cellar.key%3Dhidden", "").body; listed != "[]" {
		t.Fatalf("a filter found %s by Cellar's own label", listed)
	}
}

func TestARepeatedE2BCreateMakesOneSandbox(t *testing.T) {
	r := newRig(t)
	first := parse[e2bSandbox](t, r.keyed("POST /v2/sandboxes", "", "Idempotency-Key", "once").is(201).body)
	r.keyed("POST /v2/sandboxes", "", "Idempotency-Key", "once").is(201, first.ID, `"metadata":{}`)
	for _, other := range []string{`{"allow_internet_access":false}`, `{"envVars":{"A":"b"}}`, `{"metadata":{"user":"ben"}}`, `{"memoryMB":512}`} {
		r.keyed("POST /v2/sandboxes", other, "Idempotency-Key", "once").is(400, "other options")
	}
}

// expiries returns when a sandbox would end, before and after it is used.
func expiries(r *rig, id string) (before, after time.Time) {
	r.t.Helper()
	endAt := func() time.Time {
		return parse[struct{ EndAt time.Time }](r.t, r.keyed("GET /sandboxes/"+id, "").is(200).body).EndAt
	}
	before = endAt()
	r.do("POST /v1/sandboxes/"+id+"/run", `{"code":"1"}`).is(200)
	return before, endAt()
}

func TestConnectingMovesADeadlineAndSetsNone(t *testing.T) {
	r := newRig(t)
	own := strings.TrimPrefix(r.sandbox(`{"limits":{"ttl_seconds":200}}`), "/v1/sandboxes/")
	for id, livesOnInUse := range map[string]bool{own: true, r.e2bSandbox(`{"timeout":200}`).ID: false} {
		asked := time.Now().Add(900 * time.Second)
		r.keyed("POST /sandboxes/"+id+"/connect", `{"timeout":900}`).is(200)
		if before, after := expiries(r, id); before.Before(asked) || after.After(before) != livesOnInUse {
			t.Errorf("asked for %v, got %v, and %v after use; use should lengthen it: %v", asked, before, after, livesOnInUse)
		}
	}
}

func TestAnE2BTimeoutBeyondTheMaximumLifeIsRefused(t *testing.T) {
	r := newRig(t, func(s *setup) { s.manager.Spec.Limits.MaxLife = 10 * time.Minute })
	r.keyed("POST /sandboxes", `{"timeout":601}`).is(400, "maximum life")
	path := "POST /sandboxes/" + r.e2bSandbox(`{"timeout":600}`).ID
	r.keyed(path+"/timeout", `{"timeout":600}`).is(400, "maximum life")
	r.keyed(path+"/timeout", `{"timeout":200}`).is(204)
	r.keyed(path+"/connect", `{"timeout":600}`).is(200)
}

func TestE2BBodiesCountAsTheirTenants(t *testing.T) {
	r := newRig(t, func(s *setup) { s.MaxHeldBodies = 1 << 20 })
	r.hang()
	sandbox, bobs := r.e2bSandbox(""), r.as("bob-token").e2bSandbox("")
	hanging := sandbox.open("POST /execute", strings.NewReader(`{"code":"hang"}`+strings.Repeat(" ", 2<<20)), sandbox.headers()...)
	// These are small enough to have been sent whole when the server refuses them.
	padding := strings.Repeat(" ", web.FreeBody+4096)
	sandbox.inside("POST /process.Process/List", padding).is(429, "bodies together")
	r.keyed("POST /sandboxes", padding).is(429, "bodies together")
	for _, stream := range []string{"Start", "StreamInput"} {
		sandbox.inside("POST /process.Process/"+stream, framed(padding), "Content-Type", connectStream).is(200, "bodies together")
	}
	sandbox.inside("POST /process.Process/List", "{}").is(200)
	bobs.inside("POST /process.Process/List", padding).is(200)
	must(t, hanging.Body.Close())
	eventually(t, "there is room again", func() bool { return sandbox.inside("POST /process.Process/List", padding).status == 200 })
}

func TestNoE2BSandboxIsMadeWhoseNetworkCannotBeClosed(t *testing.T) {
	open := newRig(t, func(s *setup) { s.backend = &cellartest.Fake{Features: []cellar.Feature{cellar.FeatureState}} })
	open.keyed("POST /sandboxes", `{"allow_internet_access":false}`).is(501, "network")
	open.keyed("POST /sandboxes", `{"allow_internet_access":true}`).is(201)
}

func TestSignedURLsOpenOnePathForOneOperation(t *testing.T) {
	r := newRig(t)
	r.e2bSandbox("")
	sandbox := r.e2bSandbox("")
	sandbox.inside("POST /files?path=a.html", "<script>").is(200)
	signed := func(text string) string {
		sum := sha256.Sum256([]byte(text))
		return "&signature=" + url.QueryEscape("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
	}
	read, until := signed("a.html:read::"+sandbox.Access), signed("a.html:read::"+sandbox.Access+":4000000000")
	header := sandbox.do("GET /files?path=a.html"+read, "").is(200, "<script>").header
	if header.Get("Content-Type") != "application/octet-stream" || !strings.Contains(header.Get("Content-Security-Policy"), "sandbox") {
		t.Fatalf("a browser could run the download: %v", header)
	}
	sandbox.do("GET /files?path=a.html&signature_expiration=4000000000"+until, "").is(200)
	for _, request := range []string{
		"GET /files?path=b.html" + read, "POST /files?path=a.html" + read, "GET /files?path=a.html" + signed("a.html:read::"),
		"GET /files?path=a.html" + until, "GET /files?path=a.html&signature_expiration=4000000001" + until,
		"GET /files?path=a.html&signature_expiration=1" + signed("a.html:read::"+sandbox.Access+":1"),
	} {
		sandbox.do(request, "").is(401)
	}
}

func TestABrokenE2BUploadLeavesTheOldFile(t *testing.T) {
	sandbox := newRig(t, withPython(t, "local")).e2bSandbox("")
	form := "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a/b\"\r\n\r\n"
	sandbox.inside("POST /files", form+"old\r\n--b--\r\n", "Content-Type", "multipart/form-data; boundary=b").is(200, `"/home/user/a/b"`)
	sandbox.inside("POST /files", form+"cut sh", "Content-Type", "multipart/form-data; boundary=b").is(400, "cut short")
	sandbox.inside("POST /files?path=a/b", "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xcb\x48", "Content-Encoding", "gzip").is(400, "cut short")
	sandbox.inside("GET /files?path=a/b", "").is(200, "old")
	// Without isolation /home/user is a folder elsewhere, and cells and commands start there too.
	sandbox.inside("POST /execute", `{"code":"open('a/b').read()"}`).is(200, `"text":"old"`)
	sandbox.inside("POST /process.Process/Start", startOf("cat a/b"), "Content-Type", connectStream).is(200, `"stdout":"b2xk"`)
}

func TestOnlyE2BsCellsGetValuesAsJSON(t *testing.T) {
	r := newRig(t, withPython(t, "local"))
	sandbox := r.e2bSandbox("")
	sandbox.inside("POST /execute", `{"code":"x = [1]; x"}`).is(200, `"json":[1]`)
	r.do("POST /v1/sandboxes/"+sandbox.ID+"/run", `{"code":"x"}`).is(200, `"displays":[{"text/plain":"[1]"}]`)
}

func TestADeadSandboxNeverEndsAnE2BStreamCleanly(t *testing.T) {
	for request, body := range map[string]string{"POST /execute": `{"code":"hang"}`, "POST /process.Process/Start": startOf("hang")} {
		r := newRig(t)
		r.hang()
		sandbox := r.e2bSandbox("")
		response := sandbox.open(request, strings.NewReader(body), sandbox.headers("Content-Type", connectStream)...)
		eventually(t, "it runs", func() bool { return len(r.fake.Calls()) == 1 })
		r.fake.Sandboxes()[0].Kill()
		if answer, err := io.ReadAll(response.Body); err == nil {
			t.Fatalf("%s ended cleanly with %q", request, answer)
		}
		_ = response.Body.Close()
		sandbox.inside("GET /health", "").is(502, "was not found")
	}
}

func TestAHangUpStopsAnE2BCellAndNotACommand(t *testing.T) {
	r := newRig(t)
	stopped := r.hang()
	sandbox := r.e2bSandbox("")
	_ = sandbox.open("POST /process.Process/Start", strings.NewReader(startOf("hang")), sandbox.headers("Content-Type", connectStream)...).Body.Close()
	cell := sandbox.open("POST /execute", strings.NewReader(`{"code":"hang"}`), sandbox.headers()...)
	eventually(t, "both run", func() bool { return len(r.fake.Calls()) == 2 })
	_ = cell.Body.Close()
	<-stopped
	eventually(t, "both handlers have returned", func() bool { return r.server.working.Load() == 0 })
	sandbox.inside("POST /process.Process/List", "{}").is(200, `"hang"`)
}

func TestAnE2BCellThatTimesOutSaysSo(t *testing.T) {
	r := newRig(t, func(s *setup) { s.manager.Spec.Limits.Timeout = time.Millisecond })
	r.fake.Handle("", cellartest.Hang)
	r.e2bSandbox("").inside("POST /execute", `{"code":"1"}`).is(200, `"name":"TimeoutError"`, "1ms")
}

func TestMalformedConnectRequestsRunNothing(t *testing.T) {
	r := newRig(t)
	sandbox := r.e2bSandbox("")
	start := startOf("true")
	for body, cause := range map[string]string{
		"": "no message", start[:3]: "within a message", start[:20]: "within a message", start + start: "goes on",
		"\x01" + start[1:]: "compressed", "\x00\xff\xff\xff\xff": "over the limit", framed("{"): "JSON", framed("{}"): "name a program",
		framed(`{"process":{"cmd":"true","cwd":"` + strings.Repeat("./", 4096) + `"}}`): "cwd within",
	} {
		sandbox.inside("POST /process.Process/Start", body, "Content-Type", connectStream).is(200, "\x02\x00\x00\x00", `{"error":`, cause)
	}
	sandbox.inside("POST /process.Process/Start", start, "Content-Type", "application/connect+proto").is(501, connectStream)
	sandbox.inside("POST /process.Process/Start", start, "Content-Type", connectStream, "Connect-Timeout-Ms", "-1").is(200, "whole milliseconds")
	if calls := r.fake.Calls(); len(calls) > 0 {
		t.Fatalf("ran %v", calls)
	}
	sandbox.inside("POST /process.Process/Start", start, "Content-Type", connectStream).is(200, `"start"`, `"exitCode":0`, "\x02\x00\x00\x00\x02{}")
}

func TestTheServersOwnRefusalsReachE2BsSDKs(t *testing.T) {
	r := newRig(t)
	sandbox := r.e2bSandbox("")
	r.keyed("POST /v2/sandboxes", "", "Host", "elsewhere.test").is(403, `"code":403`, `"message":`, "--server-name")
	sandbox.inside("POST /execute", "{}", "Origin", "http://elsewhere.test").is(403, "may not call")
	r.server.draining.Store(true)
	r.keyed("POST /v2/sandboxes", "").is(503, `"code":503`, "shutting down")
	r.keyed("DELETE /sandboxes/"+sandbox.ID, "").is(204)
}

func TestE2BSandboxesWorkThroughAnyReplicaThatHasTheKey(t *testing.T) {
	cluster := newRig(t, withPython(t, "local"))
	replica := func(tokens ...string) *rig {
		backend, err := remote.New(context.Background(), remote.Config{URL: "http://" + cluster.address, Token: cluster.token})
		must(t, err)
		return newRig(t, func(s *setup) { s.backend, s.config.Tenants[0].Tokens = backend, tokens })
	}
	first := replica("ann-token")
	create := func(r *rig) reply {
		return r.keyed("POST /v2/sandboxes", `{"metadata":{"note":"kept"}}`, "Idempotency-Key", "once").is(201)
	}
	sandbox := parse[e2bSandbox](t, create(first).body).on(first)
	inContext := fmt.Sprintf(`{"context_id":%q,"code":`, parse[struct{ ID string }](t, sandbox.inside("POST /contexts", "").is(200).body).ID)
	sandbox.inside("POST /execute", inContext+`"x = 42"}`).is(200)
	sandbox.inside("POST /files?path=note", "text").is(200)
	must(t, first.stop())

	second := replica("new-token", "ann-token")
	create(second).is(201, sandbox.ID)
	sandbox.on(second).inside("POST /execute", inContext+`"x, open('note').read()"}`).is(200, `"text":"(42, 'text')"`)
	second.keyed("GET /v2/sandboxes", "").is(200, `"metadata":{"note":"kept"}`)
	sandbox.on(replica("new-token")).inside("GET /health", "").is(401, "withdrawn")
}

func TestTheConsolesFolderFollowsE2BsSDK(t *testing.T) {
	r := newRig(t)
	own := r.sandbox("")
	sdk := parse[e2bSandbox](t, r.keyed("POST /sandboxes/"+path.Base(own)+"/connect", "").is(200).body).on(r)
	r.do("GET "+watched(own)+"/home", "").is(200, `"folder":"."`)
	sdk.inside("POST /execute", `{"code":"1"}`).is(200)
	r.do("GET "+watched(own)+"/home", "").is(200, `"folder":"/home/user"`)
	r.do("GET /console/sandboxes/"+r.e2bSandbox(`{}`).ID+"/home", "").is(200, `"folder":"/home/user"`)
}
