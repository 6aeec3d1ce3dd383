//go:build extras

package server

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// TestPreviewsInChromium runs testdata/previews with pytest. It installs Streamlit and Vite, so only `make test-previews` has it.
func TestPreviewsInChromium(t *testing.T) {
	chromium, err := exec.LookPath(cmp.Or(os.Getenv("CELLAR_TEST_CHROMIUM"), "chromium"))
	must(t, err)
	driver, err := pyenv.Resolve(t.Context(), pyenv.Request{Python: testenv.Python(t), Packages: []string{"playwright==1.65.2", "pytest==9.2.0"}})
	must(t, err)
	vite := t.TempDir()
	if output, err := exec.CommandContext(t.Context(), "npm", "install", "--prefix", vite, "--ignore-scripts", "--no-audit", "vite@8.4.6").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	backend, err := auto.New(t.Context(), auto.Config{Backend: "native", Python: testenv.Python(t), Packages: []string{"streamlit==1.69.0"}, Preload: []string{}})
	must(t, err)
	r := newRig(t, func(s *setup) {
		s.backend, s.config.PreviewDomain = backend, "previews.test"
		s.manager.Spec.Mounts = []cellar.Mount{{Host: vite, Guest: "/mnt/vite", ReadOnly: true}}
	})
	pytest := exec.CommandContext(t.Context(), driver.Executable, "-B", "-S", "-m", "pytest", "-q", "-p", "no:cacheprovider", "testdata/previews")
	pytest.Env = append(os.Environ(), "PYTHONPATH="+strings.Join(driver.SiteDirs, ":"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1",
		"CELLAR_TEST_CHROMIUM="+chromium, "CELLAR_URL=http://"+r.address, "CELLAR_TOKEN="+r.token)
	output, err := pytest.CombinedOutput()
	t.Logf("%s", output)
	must(t, err)
}
