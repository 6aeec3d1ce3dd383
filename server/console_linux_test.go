package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// TestConsoleInChromium runs testdata/console with pytest. CELLAR_TEST_SCREENSHOTS names a
// folder for screenshots, and PYTEST_ADDOPTS can pick tests.
func TestConsoleInChromium(t *testing.T) {
	chromium, err := exec.LookPath(cmp.Or(os.Getenv("CELLAR_TEST_CHROMIUM"), "chromium"))
	if err != nil {
		testenv.Unavailable(t, "this test needs chromium on PATH or in CELLAR_TEST_CHROMIUM: %v", err)
	}
	testenv.NeedNamespaces(t)
	driver, err := pyenv.Resolve(t.Context(), pyenv.Request{Python: testenv.Python(t), Packages: []string{"playwright==1.65.2", "pytest==9.2.0"}})
	must(t, err)
	backend, err := auto.New(t.Context(), auto.Config{Backend: "native", Python: testenv.Python(t), Packages: testenv.DataPackages()})
	must(t, err)
	native := newRig(t, withHistory, func(s *setup) { s.backend, s.config.Tenants[0].Name = backend, "analytics" })

	// The crowded server keeps no history, and shuts down when a cell says so.
	crowded := newRig(t)
	for i := range 1000 {
		_, err := crowded.manager().Sandbox(t.Context(), fmt.Sprint("thread-", i))
		must(t, err)
	}
	crowded.fake.Handle("shut down", func(context.Context, cellartest.Call) (cellar.Result, error) {
		go func() { _ = crowded.stop() }()
		return cellar.Result{}, nil
	})

	pytest := exec.CommandContext(t.Context(), driver.Executable, "-B", "-S", "-m", "pytest", "-q", "-p", "no:cacheprovider", "testdata/console")
	pytest.Env = append(os.Environ(), "PYTHONPATH="+strings.Join(driver.SiteDirs, ":"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
		"CELLAR_TEST_CHROMIUM="+chromium, "NATIVE_URL=http://"+native.address, "CROWDED_URL=http://"+crowded.address)
	_, err = os.ReadDir("testdata/console") // so that go test does not cache a result past a change there
	must(t, err)
	output, err := pytest.CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
}
