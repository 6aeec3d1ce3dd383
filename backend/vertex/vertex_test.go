package vertex_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/vertex"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/cloudstandin"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// ownProject is for the live test. The others must not see it, as the stand-in knows only its own.
var ownProject = os.Getenv("GOOGLE_CLOUD_PROJECT")

func TestMain(m *testing.M) {
	if ownProject != "" {
		_ = os.Unsetenv("GOOGLE_CLOUD_PROJECT")
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pointAt always sets credentials, so that none are looked for.
func pointAt(t *testing.T, service *cloudstandin.Vertex, config vertex.Config) vertex.Config {
	t.Helper()
	config.BaseURL = service.URL
	if config.Credentials == nil {
		var err error
		config.Credentials, err = credentials.DetectDefault(&credentials.DetectOptions{
			CredentialsFile: service.KeyFile(t), Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"},
		})
		must(t, err)
	}
	return config
}

func manage(t *testing.T, service *cloudstandin.Vertex, config vertex.Config) *cellar.Manager {
	t.Helper()
	backend, err := vertex.New(t.Context(), pointAt(t, service, config))
	must(t, err)
	manager := cellar.NewManager(backend, cellar.Config{})
	t.Cleanup(func() { must(t, manager.Close()) })
	return manager
}

func run(t *testing.T, manager *cellar.Manager, code string) *cellar.Result {
	t.Helper()
	sandbox, err := manager.Sandbox(t.Context(), "key")
	must(t, err)
	result, err := sandbox.Run(t.Context(), code)
	must(t, err)
	return result
}

func wantValue(t *testing.T, manager *cellar.Manager, code, want string) {
	t.Helper()
	if result := run(t, manager, code); result.Text != want || result.State != cellar.StateKept {
		t.Fatalf("%s: want %s, got %+v", code, want, result)
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
		backend, err := vertex.New(t.Context(), pointAt(t, service, vertex.Config{}))
		must(t, err)
		testenv.WantFeatures(t, backend.Capabilities().Features, "isolation state kernels interrupt shell stdin files env kernel_options")
		return withoutShell{backend}
	})
}

// withoutShell is the back end as it is on a service that lets code start no process.
type withoutShell struct{ cellar.Backend }

func (w withoutShell) Capabilities() cellar.Capabilities {
	capabilities := w.Backend.Capabilities()
	capabilities.Features = slices.DeleteFunc(capabilities.Features, func(f cellar.Feature) bool { return f == cellar.FeatureShell || f == cellar.FeatureStdin })
	return capabilities
}

func TestChartsComeBack(t *testing.T) {
	t.Parallel()
	manager := manage(t, cloudstandin.NewVertex(t, testenv.DataPackages()...), vertex.Config{})
	result := run(t, manager, "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")
	if len(result.Displays) != 1 || !strings.HasPrefix(string(result.Displays[0].Bytes("image/png")), "\x89PNG") {
		t.Errorf("got %+v", result)
	}
}

func TestOnlyWhatWasMadeIsDeleted(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	for engine, made := range map[string]int{"": 2, "1": 1, cloudstandin.Engine: 1} {
		manager := manage(t, service, vertex.Config{Engine: engine})
		wantValue(t, manager, "6 * 7", "42")
		during := service.Resources()
		must(t, manager.Close())
		if after := service.Resources(); len(during) != 1+made || !slices.Equal(after, []string{cloudstandin.Engine}) {
			t.Errorf("with the engine %q there were %q, and then %q", engine, during, after)
		}
	}
}

func TestAnExistingSandboxKeepsItsVariablesAndIsNotDeleted(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	wantValue(t, manage(t, service, vertex.Config{Engine: "1"}), "1", "1")
	config := vertex.Config{Sandbox: service.Resources()[1]}
	first := manage(t, service, config)
	wantValue(t, first, "kept = 5", "")
	must(t, first.Close())

	second := manage(t, service, config)
	wantValue(t, second, "kept", "5")
	if result, err := second.RunOnce(t.Context(), cellar.Job{Code: "'kept' in globals()"}); err != nil || result.Text != "False" {
		t.Errorf("a job gave %+v, %v", result, err)
	}
	if _, err := second.Tenant("other", 0).Sandbox(t.Context(), "key"); !errors.Is(err, cellar.ErrUnsupported) {
		t.Errorf("another tenant got %v", err)
	}
	sandbox, err := second.Sandbox(t.Context(), "key")
	must(t, err)
	must(t, sandbox.Reset(t.Context()))
	wantValue(t, second, "'kept' in globals()", "False")
	if must(t, second.Close()); service.Count("DELETE") > 0 {
		t.Error("it was deleted")
	}
}

func TestASandboxThatTheServiceEndedIsLostState(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	manager := manage(t, service, vertex.Config{Engine: "1"})
	for _, end := range []func(){
		func() { must(t, service.Sandbox(service.Resources()[1]).Close()) },
		func() {
			service.Inject(cloudstandin.Fault{On: ":execute", Status: 404, Body: `{"error": {"status": "NOT_FOUND"}}`})
		},
	} {
		wantValue(t, manager, "early = 1", "")
		sandbox, err := manager.Sandbox(t.Context(), "key")
		must(t, err)
		end()
		if _, err := sandbox.Run(t.Context(), "early"); !errors.Is(err, cellar.ErrExpired) {
			t.Fatalf("got %v", err)
		}
		if result := run(t, manager, "'early' in globals()"); result.Text != "False" || result.State != cellar.StateLost || !strings.Contains(result.Hint, "expired") {
			t.Errorf("got %+v", result)
		}
	}
}

func TestRetriesNeverRunACellTwice(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	service.Inject(cloudstandin.Fault{On: "/sandboxEnvironments", Status: 503}, cloudstandin.Fault{On: "/operations/", Status: 429})
	manager := manage(t, service, vertex.Config{Engine: "1"})
	wantValue(t, manager, "runs = 0", "")
	busy, down := cloudstandin.Fault{On: ":execute", Status: 429}, cloudstandin.Fault{On: ":execute", Status: 503}
	lost := cloudstandin.Fault{On: ":execute", Status: 503, Acted: true}
	for i, faults := range [][]cloudstandin.Fault{{busy, busy}, {down}, {lost}, {lost, down, busy}, {down, lost}} {
		service.Inject(faults...)
		wantValue(t, manager, "runs += 1\nruns", string(rune('1'+i)))
	}
	// When the relay cannot be asked, the cell is not sent again.
	service.Inject(lost, cloudstandin.Fault{On: ":execute", Status: 403})
	if result := run(t, manager, "runs += 1"); result.Status != cellar.StatusCrashed || !strings.Contains(result.Hint, "may have run") {
		t.Errorf("got %+v", result)
	}
	wantValue(t, manager, "runs", "6")
}

type staticToken string

func (s staticToken) Token(context.Context) (*auth.Token, error) {
	return &auth.Token{Value: string(s)}, nil
}

func TestTheProjectComesFromTheEnvironment(t *testing.T) {
	t.Setenv("GOOGLE_CLOUD_PROJECT", "another")
	_, err := manage(t, cloudstandin.NewVertex(t), vertex.Config{}).Sandbox(t.Context(), "key")
	if err == nil || !strings.Contains(err.Error(), "on project another") {
		t.Errorf("got %v", err)
	}
}

func TestErrorsNameTheFix(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	stale := auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: staticToken("stale")})
	for _, c := range []struct {
		config vertex.Config
		fault  cloudstandin.Fault
		want   string
	}{
		{config: vertex.Config{Credentials: stale, Project: cloudstandin.Project}, want: "gcloud auth application-default login"},
		{fault: cloudstandin.Fault{On: "/token", Status: 400, Body: `{"error": "invalid_grant"}`}, want: "GOOGLE_APPLICATION_CREDENTIALS"},
		{config: vertex.Config{Credentials: stale}, want: "vertex.Config.Project"},
		{config: vertex.Config{Project: "another"}, want: "roles/aiplatform.user on project another"},
		{fault: cloudstandin.Fault{On: "POST /v1beta1", Status: 403, Body: `{"error": {"message": "The API has not been used."}}`}, want: "gcloud services enable"},
		{config: vertex.Config{Location: "europe-west9"}, want: "vertex.Config.Location us-central1"},
		{config: vertex.Config{Location: "other.invalid/"}, want: "is not a region"},
		{config: vertex.Config{Location: "europe-west9", Engine: cloudstandin.Engine}, want: "is in the region us-central1"},
		{config: vertex.Config{Engine: "99"}, want: "vertex.Config.Engine"},
		{config: vertex.Config{Engine: "../1"}, want: "projects/P/locations/L"},
		{config: vertex.Config{Sandbox: cloudstandin.Engine + "/sandboxEnvironments/99"}, want: "vertex.Config.Sandbox"},
		{fault: cloudstandin.Fault{On: "/operations/", Status: 200, Body: `{"done": true, "error": {"code": 8, "message": "full"}}`}, want: "quota"},
	} {
		if c.fault.On != "" {
			service.Inject(c.fault)
		}
		backend, err := vertex.New(t.Context(), pointAt(t, service, c.config))
		if err == nil {
			manager := cellar.NewManager(backend, cellar.Config{})
			_, err = manager.Sandbox(t.Context(), "key")
			must(t, manager.Close())
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want an error with %q, got %v", c.want, err)
		}
	}
}

func TestErrorsQuoteNoCredentials(t *testing.T) {
	service := cloudstandin.NewVertex(t)
	service.Inject(cloudstandin.Fault{On: "/token", Status: 400, Body: `{"error": "invalid_grant", "error_description": "got hush"}`})
	_, refused := manage(t, service, vertex.Config{}).Sandbox(t.Context(), "key")
	// The variable names a file, so nothing else is looked for.
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", `{"private_key": "hush"}`)
	_, pasted := vertex.New(t.Context(), vertex.Config{BaseURL: service.URL})
	for want, err := range map[string]error{"invalid_grant": refused, "file cannot be read": pasted} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("want an error with %q and no secret, got %v", want, err)
		}
	}
}
