package remote_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/backend/remote"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/server"
)

const token = "test-token"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, backend cellar.Backend, limits cellar.Limits) *httptest.Server {
	return serveSpec(t, backend, cellar.Spec{Limits: limits})
}

func serveSpec(t *testing.T, backend cellar.Backend, spec cellar.Spec) *httptest.Server {
	manager := cellar.NewManager(backend, cellar.Config{Spec: spec})
	t.Cleanup(func() { must(t, manager.Close()) })
	handler, err := server.New(manager, server.Config{
		Tenants: []server.Tenant{{Name: "test", Tokens: []string{token}}}, Logger: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	listening := httptest.NewServer(handler)
	t.Cleanup(listening.Close)
	return listening
}

func dial(t *testing.T, listening *httptest.Server) cellar.Backend {
	backend, err := remote.New(t.Context(), remote.Config{URL: listening.URL + "/", Token: token})
	must(t, err)
	return backend
}

func manage(t *testing.T, listening *httptest.Server) *cellar.Manager {
	manager := cellar.NewManager(dial(t, listening), cellar.Config{})
	t.Cleanup(func() { must(t, manager.Close()) })
	return manager
}

func open(t *testing.T, manager *cellar.Manager, key string) *cellar.Sandbox {
	t.Helper()
	sandbox, err := manager.Sandbox(t.Context(), key)
	must(t, err)
	return sandbox
}

func TestNewSaysWhatIsWrong(t *testing.T) {
	listening := serve(t, &cellartest.Fake{}, cellar.Limits{})
	redirecting := httptest.NewServer(http.RedirectHandler(listening.URL+"/v1/info", http.StatusTemporaryRedirect))
	defer redirecting.Close()
	for want, config := range map[string]remote.Config{
		"write it like":            {URL: strings.TrimPrefix(listening.URL, "http://"), Token: token},
		"no token":                 {URL: listening.URL},
		"not one of this server's": {URL: listening.URL, Token: "wrong"},
		"answered 307":             {URL: redirecting.URL, Token: token},
		"keeps no sandboxes":       {URL: serve(t, &cellartest.Fake{Features: []cellar.Feature{}}, cellar.Limits{}).URL, Token: token},
	} {
		if _, err := remote.New(t.Context(), config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestAStricterServerRefusesOnlyWhatWasAskedFor(t *testing.T) {
	manager := manage(t, serve(t, &cellartest.Fake{}, cellar.Limits{Timeout: 5 * time.Second, TTL: time.Minute, Memory: 64 << 20}))
	sandbox := open(t, manager, "k")
	_, err := sandbox.Run(t.Context(), "1")
	must(t, errors.Join(err, sandbox.Renew(t.Context(), 0)))

	_, longCell := sandbox.Run(t.Context(), "1", cellar.WithTimeout(6*time.Second))
	_, _, large := manager.Open(t.Context(), "", cellar.Spec{Limits: cellar.Limits{Memory: 65 << 20}})
	for _, err := range []error{longCell, large, sandbox.Renew(t.Context(), time.Hour)} {
		if !errors.Is(err, cellar.ErrInvalid) || !strings.Contains(err.Error(), "this server's limit") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAKeyGetsANewSandboxAfterTheServersShorterTTL(t *testing.T) {
	manager := manage(t, serve(t, &cellartest.Fake{}, cellar.Limits{TTL: 500 * time.Millisecond}))
	first := open(t, manager, "k")
	for deadline := time.Now().Add(time.Minute); open(t, manager, "k") == first; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the manager still hands out the sandbox that expired")
		}
	}
}

func TestABrokenConnectionIsAResultAndRunsNothingAgain(t *testing.T) {
	for name, options := range map[string][]cellar.Option{"plain": nil, "streamed": {cellar.WithOutput(func(cellar.Output) {})}} {
		t.Run(name, func(t *testing.T) {
			fake := &cellartest.Fake{}
			listening := serve(t, fake, cellar.Limits{})
			fake.Handle("cut", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
				call.Output(cellar.Output{Kind: cellar.OutputStdout, Text: "begun"})
				go listening.CloseClientConnections()
				return cellartest.Hang(ctx, call)
			})
			sandbox := open(t, manage(t, listening), "k")
			result, err := sandbox.Run(t.Context(), "cut", options...)
			must(t, err)
			if result.Status != cellar.StatusCrashed || !strings.Contains(result.Hint, "may have run") || len(fake.Calls()) != 1 {
				t.Errorf("got %+v after %d calls", result, len(fake.Calls()))
			}
		})
	}
}

// Decoded, a list of empty objects would take fifty times its size.
func TestADisplaysJSONStaysAsItWasWritten(t *testing.T) {
	fake, written := &cellartest.Fake{}, `{"z":[{},{}],"a":12345678901234567890123}`
	fake.On("", cellar.Result{Displays: []cellar.Display{{"application/json": json.RawMessage(written), "text/plain": "é\n"}}})
	sandbox := open(t, manage(t, serve(t, fake, cellar.Limits{})), "k")
	for _, options := range [][]cellar.Option{nil, {cellar.WithOutput(func(cellar.Output) {})}} {
		result, err := sandbox.Run(t.Context(), "1", options...)
		must(t, err)
		if form, _ := result.Displays[0]["application/json"].(json.RawMessage); string(form) != written || result.Displays[0].Text("text/plain") != "é\n" {
			t.Errorf("got %#v", result.Displays)
		}
	}
}

func TestTenantsOfOneTokenStayApart(t *testing.T) {
	listening := serve(t, &cellartest.Fake{}, cellar.Limits{})
	made := open(t, manage(t, listening).Tenant("ann", 0), "k")
	manager := manage(t, listening)
	_, _, err := manager.Open(t.Context(), "k", cellar.Spec{Metadata: map[string]string{"cellar.tenant": "ann"}})
	must(t, err)
	if _, err := manager.Get(t.Context(), made.ID()); !errors.Is(err, cellar.ErrNotFound) {
		t.Errorf("another tenant's id gave %v", err)
	}
	listed, err := manager.Tenant("ann", 0).List(t.Context())
	must(t, err)
	if len(listed) != 1 || listed[0].Key != "k" || len(listed[0].Metadata) != 0 || open(t, manager.Tenant("ann", 0), "k").ID() != made.ID() {
		t.Errorf("the tenant has %+v, want only %s", listed, made.ID())
	}
}

func TestTheServersNetworkIsTheSandboxs(t *testing.T) {
	open := cellar.Spec{Network: cellar.Network{Allow: []string{"api.example"}, PackageIndex: true}}
	for want, spec := range map[string]cellar.Spec{"only these hosts, by HTTP and HTTPS: api.example": open, "no network": {}} {
		manager := manage(t, serveSpec(t, &cellartest.Fake{}, spec))
		sandbox, err := manager.Sandbox(t.Context(), "k")
		must(t, err)
		for _, facts := range []agent.Facts{agent.ManagerFacts(manager), agent.SandboxFacts(t.Context(), manager, sandbox)} {
			if told := facts.Describe(); !strings.Contains(told, want) || strings.Count(told, "api.example") > 1 {
				t.Errorf("a model is told %q, which should say %q", told, want)
			}
		}
		_, _, err = manager.Open(t.Context(), "", cellar.Spec{Network: cellar.Network{Only: true}})
		if errors.Is(err, cellar.ErrUnsupported) != spec.Network.Enabled() {
			t.Errorf("with %q, asking for no network gave %v", want, err)
		}
	}
}

type openNetwork struct{ cellar.Backend }

func (o openNetwork) Capabilities() cellar.Capabilities {
	capabilities := o.Backend.Capabilities()
	capabilities.Doubts = func() map[cellar.Feature]string { return map[cellar.Feature]string{cellar.FeatureNetwork: "open"} }
	return capabilities
}

func TestTheServersDoubtAboutItsNetworkIsPassedOn(t *testing.T) {
	for want, backend := range map[bool]cellar.Backend{false: &cellartest.Fake{}, true: openNetwork{&cellartest.Fake{}}} {
		unenforced := open(t, manage(t, serve(t, backend, cellar.Limits{})), "key").Info().Unenforced
		if slices.Contains(unenforced, cellar.FeatureNetwork) != want {
			t.Errorf("%T gave %v", backend, unenforced)
		}
	}
}

func TestTheServersLimitsAreTheSandboxs(t *testing.T) {
	for _, limits := range []cellar.Limits{{Timeout: 5 * time.Second, Memory: 64 << 20}, {Timeout: 300 * time.Second, Memory: 8 << 30}} {
		manager := manage(t, serve(t, &cellartest.Fake{}, limits))
		for _, got := range []cellar.Limits{manager.Spec().Limits, open(t, manager, "k").Info().Limits} {
			if got.Timeout != limits.Timeout || got.Memory != limits.Memory {
				t.Errorf("the server has %+v, and a model is told %+v", limits, got)
			}
		}
	}
}

func TestClosingTheManagerKillsItsCommandsAndLeavesTheSandbox(t *testing.T) {
	fake, killed := &cellartest.Fake{}, make(chan struct{})
	fake.Handle("serve", func(ctx context.Context, call cellartest.Call) (cellar.Result, error) {
		defer close(killed)
		return cellartest.Hang(ctx, call)
	})
	manager := manage(t, serve(t, fake, cellar.Limits{}))
	sandbox := open(t, manager, "k")
	if err := sandbox.SetDeadline(time.Now()); !errors.Is(err, cellar.ErrUnsupported) {
		t.Errorf("a deadline that only this process would keep gave %v", err)
	}
	_, err := sandbox.Start(t.Context(), "serve")
	must(t, errors.Join(err, manager.Close()))
	<-killed
	must(t, fake.Sandboxes()[0].Err())
}
