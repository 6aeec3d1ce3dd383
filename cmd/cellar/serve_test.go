//go:build !slim

package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/testing/testenv"
	"github.com/cellar/cellar/server"
)

// anywhere picks a back end that works on every machine, and starts quickly.
var anywhere = []string{"--backend", "local", "--preload", ""}

// served is a running `cellar serve`.
type served struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Reader
	stderr strings.Builder
	url    string
	client *http.Client
}

func startServing(t *testing.T, cmd *exec.Cmd) *served {
	s := &served{t: t, cmd: cmd, client: &http.Client{}}
	stdout, err := cmd.StdoutPipe()
	s.stdout, cmd.Stderr = bufio.NewReader(stdout), &s.stderr
	noError(t, err, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	return s
}

func serveProgram(t *testing.T, args ...string) *exec.Cmd {
	cmd := program(t, append(append([]string{"serve", "--listen", "127.0.0.1:0"}, anywhere...), args...)...)
	cmd.Env = append(cmd.Env, "CELLAR_TOKEN=")
	return cmd
}

// printed returns the next line of stdout, after its prefix.
func (s *served) printed(prefix string) string {
	s.t.Helper()
	line, err := s.stdout.ReadString('\n')
	if err != nil {
		s.t.Fatalf("the server ended (%v): %s", s.cmd.Wait(), &s.stderr)
	}
	rest, ok := strings.CutPrefix(strings.TrimSpace(line), prefix)
	if !ok {
		s.t.Fatalf("the server printed %q, want %q first", line, prefix)
	}
	return rest
}

func (s *served) post(token, path, body string, status int, parts ...string) string {
	s.t.Helper()
	return s.send(http.MethodPost, token, path, body, status, parts...)
}

// remembers runs a cell, and reports whether the console can show its code.
func (s *served) remembers(token string) bool {
	s.t.Helper()
	var made struct{ ID string }
	noError(s.t, json.Unmarshal([]byte(s.post(token, "/v1/sandboxes", "", 201)), &made))
	s.post(token, "/v1/sandboxes/"+made.ID+"/run", `{"code":"sensitive = 1"}`, 200)
	return strings.Contains(s.send(http.MethodGet, token, "/console/sandboxes/"+made.ID, "", 200), "sensitive")
}

func (s *served) send(method, token, path, body string, status int, parts ...string) string {
	s.t.Helper()
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	noError(s.t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Header.Set("Traceparent", "00-"+servedTrace+"-00f067aa0ba902b7-01")
	response, err := s.client.Do(request)
	noError(s.t, err)
	answer, err := io.ReadAll(response.Body)
	noError(s.t, err, response.Body.Close())
	if response.StatusCode != status {
		s.t.Fatalf("%s gave %s %s, want %d", path, response.Status, answer, status)
	}
	hasParts(s.t, string(answer), parts...)
	return string(answer)
}

func TestServeHasAConsoleWhoseHistoryCanBeOff(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]bool{"--spares=0": true, "--no-history": false} {
		s := startServing(t, serveProgram(t, flag))
		s.url = s.printed("Listening on ")
		token := s.printed("CELLAR_TOKEN=")
		if console := s.printed("Console at "); console != s.url+"/" || s.remembers(token) != want {
			t.Errorf("with %s, the console is at %s; it should have a history: %v", flag, console, want)
		}
		s.send(http.MethodGet, "", "/", "", 200, "<title>Cellar")
		s.send(http.MethodGet, token, "/metrics", "", 200, `cellar_sandbox_events_total{event="made"} 1`)
	}
	if got := browsable("https://[::]:8700"); got != "https://localhost:8700" {
		t.Errorf("got %s", got)
	}
}

func TestATenantLosesOnlyItsOwnArtifacts(t *testing.T) {
	tenants, err := (&serveFlags{}).withArtifactStores(make([]server.Tenant, 2))
	noError(t, err)
	hers, his := tenants[0].Artifacts, tenants[1].Artifacts
	his.(*agent.MemoryStore).Limit = 4000
	save := func(store agent.ArtifactStore, key string) {
		_, err := store.Save(t.Context(), key, "a", strings.NewReader(strings.Repeat("x", 1000)))
		noError(t, err)
	}
	save(hers, "ann")
	for range 10 {
		save(his, "bob")
	}
	if kept, err := hers.List(t.Context(), "ann"); err != nil || len(kept) != 1 {
		t.Errorf("she has %v: %v", kept, err)
	}
	if _, err := (&serveFlags{artifacts: os.Args[0]}).withArtifactStores(tenants); err == nil {
		t.Error("a file was taken for --artifact-dir")
	}
}

const servedTrace = "0123456789abcdef0123456789abcdef"

func TestServeMakesATokenLogsAndTraces(t *testing.T) {
	t.Parallel()
	var traced atomic.Bool
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if spans, _ := io.ReadAll(r.Body); r.URL.Path == "/v1/traces" && strings.Contains(string(spans), "cellar.cell") {
			traced.Store(true)
		}
	}))
	defer collector.Close()
	cmd := serveProgram(t, "--log-format", "json")
	cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+collector.URL+"/v1/traces", "OTEL_SDK_DISABLED=")
	s := startServing(t, cmd)
	s.url = s.printed("Listening on ")
	token := s.printed("CELLAR_TOKEN=")
	s.post("wrong", "/v1/run", `{"code":"6 * 7"}`, 401)
	s.post(token, "/v1/run", `{"code":"6 * 7"}`, 200, `"text":"42"`)

	client := program(t, "run", "--backend", "remote", "--url", s.url, "-c", "x = 6", "-c", "print(x * 7)")
	client.Env = append(client.Env, "CELLAR_TOKEN="+token)
	complete(t, client).exits(0).prints("42\n")

	noError(t, cmd.Process.Signal(syscall.SIGTERM), cmd.Wait())
	log := s.stderr.String()
	hasParts(t, log, `"tenant":"default"`, `"trace_id":"`+servedTrace)
	if strings.Count(log, `"msg":"execution"`) != 3 || strings.Contains(log, token) || !traced.Load() {
		t.Errorf("want three audit records, no token, and spans (sent: %v); the log is %s", traced.Load(), log)
	}
}

func TestServeWithTenantsEnvironmentsAndTLS(t *testing.T) {
	t.Parallel()
	lender := httptest.NewTLSServer(nil) // for its certificate
	lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	noError(t, err)
	folder := t.TempDir()
	place := func(name, content string) string { return placeFile(t, filepath.Join(folder, name), content) }
	place("bob.tokens", "bob-old\r\nbob-new\r\n")
	cmd := serveProgram(t,
		"--tls-cert", place("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))),
		"--tls-key", place("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
		"--config", place("cellar.toml", "\ufeff[tenants.ann]\ntoken_env = 'ANN_TOKEN'\n[tenants.bob]\ntoken_file = 'bob.tokens'\nquota = 1\n"+
			"[environments.blue]\npython = '"+testenv.Python(t)+"'\npreload = []\nenv = { COLOUR = 'blue' }\n"))
	cmd.Env = append(cmd.Env, "ANN_TOKEN=ann", "CELLAR_TOKEN=plain")
	s := startServing(t, cmd)
	s.url = s.printed("Listening on ")
	trusted := x509.NewCertPool()
	trusted.AddCert(lender.Certificate())
	s.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}
	hasParts(t, s.url, "https://")

	const look = `"code":"import os; [os.getenv(name) for name in ('COLOUR', 'ANN_TOKEN', 'CELLAR_TOKEN')]"`
	s.post("ann", "/v1/run", `{`+look+`,"sandbox":{"environment":"blue"}}`, 200, "['blue', None, None]")
	s.post("plain", "/v1/run", `{`+look+`}`, 200, "[None, None, None]")
	s.post("bob-old", "/v1/sandboxes", "", 201)
	s.post("bob-new", "/v1/sandboxes", "", 429)
}

func TestServeRefusesBadSettings(t *testing.T) {
	config := func(content string) string {
		return "--config=" + placeFile(t, filepath.Join(t.TempDir(), "c.toml"), content)
	}
	taken := httptest.NewServer(nil)
	defer taken.Close()
	for want, flag := range map[string]string{
		"cannot read --config":         "--config=" + filepath.Join(t.TempDir(), "absent"),
		"malformed":                    config("[tenants"),
		`"tenants.a.qouta"`:            config("[tenants.a]\ntoken = 't'\nqouta = 1"),
		"UNSET_TOKEN is empty":         config("[tenants.a]\ntoken_env = 'UNSET_TOKEN'"),
		"has no token":                 config("[tenants.a]\nquota = 1"),
		"like 127.0.0.1:8700":          "--listen=localhost",
		"give another address":         "--listen=" + taken.Listener.Addr().String(),
		"give both --tls-cert":         "--tls-key=key.pem",
		"cannot use --workspace-dir":   "--workspace-dir=" + os.DevNull,
		"give text or json":            "--log-format=xml",
		"give debug, info, warn or er": "--log-level=loud",
	} {
		invoke(t, nil, "", "serve", "--listen=127.0.0.1:0", flag).refuses(want)
	}
}

func startPrivate(t *testing.T, cmd *exec.Cmd) (s *served, token string) {
	cmd.Env = append(cmd.Env, "CELLAR_TOKEN=inherited")
	s = startServing(t, cmd)
	var ready struct{ URL, Token string }
	noError(t, json.Unmarshal([]byte(s.printed("")), &ready))
	s.url = ready.URL
	return s, ready.Token
}

func TestAPrivateServerEndsWithItsStdin(t *testing.T) {
	t.Parallel()
	cmd := serveProgram(t, "--private")
	stdin, err := cmd.StdinPipe()
	noError(t, err)
	s, token := startPrivate(t, cmd)
	s.post("inherited", "/v1/sandboxes", "", 401)
	s.post(token, "/v1/sandboxes", `{"ttl_seconds":86400}`, 201)
	if s.remembers(token) {
		t.Error("a private server keeps a history")
	}
	noError(t, stdin.Close(), cmd.Wait())
}

func TestAPrivateServerEndsWhenItsParentIsKilled(t *testing.T) {
	t.Parallel()
	// This process holds stdin open, as a fork of the parent would.
	stdin, held, err := os.Pipe()
	noError(t, err)
	defer func() { noError(t, stdin.Close(), held.Close()) }()
	server := serveProgram(t, "--private")
	parent := exec.Command(testenv.Python(t), append([]string{"-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"}, server.Args...)...)
	parent.Env, parent.Stdin = server.Env, stdin
	s, token := startPrivate(t, parent)
	s.post(token, "/v1/sandboxes", "", 201)
	noError(t, parent.Process.Kill())
	if _, err := io.ReadAll(s.stdout); err != nil { // which ends when the server does
		t.Fatal(err)
	}
}

func TestMCPCommandKeepsVariablesThroughACrash(t *testing.T) {
	t.Parallel()
	cmd := program(t, append([]string{"mcp"}, anywhere...)...)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.CommandTransport{Command: cmd, TerminateDuration: time.Minute}, nil)
	noError(t, err)
	run := func(code string) string {
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "run_python", Arguments: map[string]string{"code": code}})
		noError(t, err)
		return result.Content[0].(*mcp.TextContent).Text
	}
	run("import os; x = 42")
	if runtime.GOOS == "linux" {
		hasParts(t, run("x = 0; os._exit(1)"), "variables: restored")
	}
	hasParts(t, run("x"), "42")
	noError(t, session.Close())
}
