package server

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// Playwright drives a stock Firefox by WebDriver BiDi. From 1.65 it sends a command that Firefox 153 lacks.
var browserDriver = []string{"playwright==1.64.1", "pytest==9.2.0", "nbformat==5.11.1"}

// TestConsoleInBrowsers runs testdata/console with pytest. CELLAR_TEST_SCREENSHOTS names a
// folder for screenshots, and PYTEST_ADDOPTS can pick tests.
func TestConsoleInBrowsers(t *testing.T) {
	testenv.NeedNamespaces(t)
	_, err := os.ReadDir("testdata/console") // so that go test does not cache a result past a change there
	must(t, err)
	for browser, command := range map[string]string{"chromium": "chromium", "firefox": "firefox-esr"} {
		t.Run(browser, func(t *testing.T) {
			t.Parallel()
			setting := "CELLAR_TEST_" + strings.ToUpper(browser)
			program, err := exec.LookPath(cmp.Or(os.Getenv(setting), command))
			if err != nil {
				testenv.Unavailable(t, "this test needs %s on PATH or in %s: %v", command, setting, err)
			}
			driver, err := pyenv.Resolve(t.Context(), pyenv.Request{Python: testenv.Python(t), Packages: browserDriver})
			must(t, err)
			backend, err := auto.New(t.Context(), auto.Config{Backend: "native", Python: testenv.Python(t), Packages: testenv.DataPackages()})
			must(t, err)
			native := newRig(t, withHistory, func(s *setup) {
				s.backend, s.manager.Budget = backend, &cellar.Budget{Memory: 16 << 30}
				s.config.Tenants[0].Name, s.config.Tenants[0].Share = "analytics", cellar.Share{Memory: 8 << 30}
			})
			crowded, power := crowdedServer(t)

			tests := "testdata/console"
			if browser == "firefox" && os.Getenv("CELLAR_TEST_ALL_FIREFOX") == "" { // it is slow, so by default it tries only the guards
				tests += "/test_guest.py"
			}
			pytest := exec.CommandContext(t.Context(), driver.Executable, "-B", "-S", "-m", "pytest", "-q", "-p", "no:cacheprovider", tests)
			pytest.Env = append(os.Environ(), "PYTHONPATH="+strings.Join(driver.SiteDirs, ":"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
				"BROWSER_NAME="+browser, "BROWSER_PROGRAM="+program, "NATIVE_URL=http://"+native.address, "CROWDED_URL="+crowded, "POWER_URL="+power)
			output, err := pytest.CombinedOutput()
			t.Logf("%s", output)
			must(t, err)
		})
	}
}

// crowdedServer has 1,000 sandboxes and no history. Asking power for /off stops it, and /on starts an empty one in its place.
func crowdedServer(t *testing.T) (url, power string) {
	r := newRig(t)
	for i := range 1000 {
		_, _, err := r.manager().Open(t.Context(), fmt.Sprint("thread-", i), cellar.Spec{
			Metadata: map[string]string{"user_id": fmt.Sprint(i % 200), "plan": []string{"free", "paid", "paid"}[i%3]},
		})
		must(t, err)
	}
	switches := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/off" {
			_ = r.stop() // the test's clean-up gets the same error
		} else {
			newRig(t, func(s *setup) { s.address = r.address })
		}
	}))
	t.Cleanup(switches.Close)
	return "http://" + r.address, switches.URL
}
