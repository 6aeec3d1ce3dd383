//go:build !slim

package auto

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/docker"
	"github.com/cellar/cellar/backend/native"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func withoutEngine(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+filepath.Join(t.TempDir(), "none"))
}

func withoutNamespaces(t *testing.T) {
	newNative = func(context.Context, native.Config) (cellar.Backend, error) {
		return nil, errors.New("namespaces are off: turn them on")
	}
	t.Cleanup(func() { newNative = native.New })
}

func wantBackend(t *testing.T, config Config, name string) {
	t.Helper()
	config.Spares, config.Preload = -1, []string{}
	backend, err := New(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()
	result, err := manager.RunOnce(t.Context(), cellar.Job{Code: "6 * 7"})
	if got := backend.Capabilities().Name; err != nil || result.Text != "42" || got != name {
		t.Errorf("the %s back end gave %+v, %v; want the %s one", got, result, err, name)
	}
}

func TestNativeComesFirst(t *testing.T) {
	withoutEngine(t)
	testenv.NeedNamespaces(t)
	wantBackend(t, Config{Python: testenv.Python(t)}, "native")

	_, err := New(t.Context(), Config{Python: testenv.Python(t), Preload: []string{"absent"}})
	if err == nil || !strings.Contains(err.Error(), "cannot preload absent") || strings.Contains(err.Error(), "Docker") {
		t.Errorf("the caller's mistake gave %v", err)
	}
}

func TestAnImageMeansDocker(t *testing.T) {
	t.Setenv("DOCKER_HOST", testenv.Rig(t, "CELLAR_TEST_DOCKER"))
	wantBackend(t, Config{Image: testenv.BareImage}, "docker")
}

func TestDockerComesSecond(t *testing.T) {
	t.Setenv("DOCKER_HOST", testenv.Rig(t, "CELLAR_TEST_DOCKER"))
	withoutNamespaces(t)
	newDocker = func(ctx context.Context, config docker.Config) (cellar.Backend, error) {
		config.Environment.Image = testenv.BareImage // the default would be pulled
		return docker.New(ctx, config)
	}
	t.Cleanup(func() { newDocker = docker.New })
	var progress strings.Builder
	wantBackend(t, Config{Progress: &progress}, "docker")
	if said := progress.String(); !strings.Contains(said, "Using the docker back end") || !strings.Contains(said, "namespaces are off") {
		t.Errorf("it said %q", said)
	}
}

func TestLandlockComesThird(t *testing.T) {
	withoutEngine(t)
	withoutNamespaces(t)
	testenv.NeedLandlock(t)
	var progress strings.Builder
	wantBackend(t, Config{Python: testenv.Python(t), Progress: &progress}, "landlock")
	if said := progress.String(); !strings.Contains(said, "Using the landlock back end") || !strings.Contains(said, "namespaces are off") {
		t.Errorf("it said %q", said)
	}

	_, err := New(t.Context(), Config{Python: testenv.Python(t), Preload: []string{"absent"}})
	if err == nil || !strings.Contains(err.Error(), "cannot preload absent") || strings.Contains(err.Error(), "Docker") {
		t.Errorf("the caller's mistake gave %v", err)
	}
}

func TestRefusalGivesEveryCause(t *testing.T) {
	withoutEngine(t)
	withoutNamespaces(t)
	t.Setenv("CELLAR_TEST_LANDLOCK_ABI", "1")
	backend, err := New(t.Context(), Config{})
	for _, part := range []string{"namespaces are off: turn them on", "cannot reach a container engine", "start Docker", "the landlock back end"} {
		if backend != nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, %v; want a refusal with %q", backend, err, part)
		}
	}
}

func TestHostBackendsRefuseContainerSettings(t *testing.T) {
	withoutEngine(t)
	for _, config := range []Config{{Backend: "local", Image: "x"}, {Backend: "local", Dockerfile: "."}, {Backend: "native", Runtime: "runsc"}} {
		config.Progress = &strings.Builder{}
		if _, err := New(t.Context(), config); !errors.Is(err, cellar.ErrUnsupported) {
			t.Errorf("%+v gave %v", config, err)
		}
	}
}

func TestDockerFromSnapIsPassedOver(t *testing.T) {
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", "1.47")
		_, _ = io.WriteString(w, `{"OSType": "linux", "DockerRootDir": "/var/snap/docker/common/var-lib-docker"}`)
	}))
	defer engine.Close()
	t.Setenv("DOCKER_HOST", "tcp://"+engine.Listener.Addr().String())
	t.Setenv("DOCKER_TLS_VERIFY", "")
	withoutNamespaces(t)
	testenv.NeedLandlock(t)
	var progress strings.Builder
	wantBackend(t, Config{Python: testenv.Python(t), Progress: &progress}, "landlock")
	if said := progress.String(); !strings.Contains(said, "is Docker from snap") {
		t.Errorf("it said %q", said)
	}
}
