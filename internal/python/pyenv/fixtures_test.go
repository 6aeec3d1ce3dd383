//go:build unix

package pyenv

import (
	"archive/zip"
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

func run(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

// wantError checks for a one-line error that has all the parts.
func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error; want one with %q", parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("error %q; want one line with %q", err, part)
		}
	}
}

// isolate gives the test its own cache and settings, and returns the base interpreter.
func isolate(t *testing.T) *Env {
	t.Helper()
	testenv.ForgetIndexes(t)
	t.Setenv("CELLAR_CACHE_DIR", filepath.Join(t.TempDir(), "a cache"))
	t.Setenv("PYTHONUSERBASE", t.TempDir())
	return must(Resolve(t.Context(), Request{Python: testenv.Python(t)}))(t)
}

func newVenv(t *testing.T, base *Env, options ...string) (python, site string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "venv")
	run(t, append([]string{base.Executable, "-I", "-m", "venv", "--without-pip", dir}, options...)...)
	return filepath.Join(dir, "bin", "python"), base.python.sitesUnder(dir)[0]
}

// useInstaller leaves uv on PATH or takes it off.
func useInstaller(t *testing.T, name string) {
	t.Helper()
	bin := t.TempDir()
	if name == "uv" {
		if err := os.Symlink(testenv.UV(t), filepath.Join(bin, "uv")); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", bin)
}

// rig is an empty venv and a loopback index, named in pip's settings alone.
type rig struct {
	base         *Env
	python, site string
	server       *httptest.Server

	mu       sync.Mutex
	files    map[string][]byte
	fetched  []string
	onDemand func(*http.Request)
}

func withEachInstaller(t *testing.T, test func(*testing.T, *rig)) {
	for _, name := range []string{"pip", "uv"} {
		t.Run(name, func(t *testing.T) { test(t, newRig(t, name)) })
	}
}

func newRig(t *testing.T, installer string) *rig {
	r := &rig{base: isolate(t), files: map[string][]byte{}}
	r.python, r.site = newVenv(t, r.base)
	r.server = httptest.NewServer(r)
	t.Cleanup(r.server.Close)
	t.Setenv("PIP_INDEX_URL", r.server.URL+"/simple")
	useInstaller(t, installer)
	return r
}

func (r *rig) publish(t *testing.T, wheels ...testenv.Wheel) {
	for _, wheel := range wheels {
		r.put(wheel.Filename(), wheel.Bytes(t))
	}
}

func (r *rig) put(name string, data []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.files[name] = data
}

func (r *rig) intercept(hook func(*http.Request)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onDemand = hook
}

func (r *rig) requests() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fetched
}

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.fetched = append(r.fetched, request.URL.Path)
	hook := r.onDemand
	r.mu.Unlock()
	if hook != nil {
		hook(request)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	name := filepath.Base(request.URL.Path)
	if data, ok := r.files[name]; ok {
		http.ServeContent(w, request, name, time.Time{}, bytes.NewReader(data))
		return
	}
	var links string
	for file := range r.files {
		if strings.HasPrefix(file, name+"-") {
			links += fmt.Sprintf(`<a href="/files/%s">%[1]s</a>`, file)
		}
	}
	if links == "" {
		http.NotFound(w, request)
		return
	}
	w.Header().Set("Content-Type", "text/html")
	_, _ = fmt.Fprint(w, "<!DOCTYPE html>", links)
}

func (r *rig) resolve(t *testing.T, packages ...string) (*Env, error) {
	return Resolve(t.Context(), Request{Python: r.python, Packages: packages})
}

// plainPip is pip as people run it, without the guards, in the rig's venv.
func (r *rig) plainPip(t *testing.T, args ...string) *exec.Cmd {
	launcher := "import sys, runpy; sys.path.append(sys.argv.pop(1)); runpy.run_module('pip', run_name='__main__')"
	return exec.CommandContext(t.Context(), r.python, append([]string{"-I", "-c", launcher, r.base.python.pipLocation(), "--disable-pip-version-check"}, args...)...)
}

func module(name, version string, requires ...string) testenv.Wheel {
	return testenv.Wheel{Name: name, Version: version, Requires: requires, Files: map[string]string{name + ".py": fmt.Sprintf("version = %q\n", version)}}
}

// unpack installs a wheel by hand.
func unpack(t *testing.T, site string, wheel testenv.Wheel) {
	data := wheel.Bytes(t)
	if err := os.CopyFS(site, must(zip.NewReader(bytes.NewReader(data), int64(len(data))))(t)); err != nil {
		t.Fatal(err)
	}
}

// evaluate runs code as a sandbox would.
func evaluate(t *testing.T, env *Env, code string) string {
	t.Helper()
	return run(t, append([]string{env.Executable, "-I", "-S", "-c", "import site, sys\nfor d in sys.argv[1:]: site.addsitedir(d)\n" + code}, env.SiteDirs...)...)
}

// tripwire returns a line of Python, and a function that tells whether it has run.
func tripwire(t *testing.T) (code string, tripped func() bool) {
	marker := filepath.Join(t.TempDir(), "ran")
	return fmt.Sprintf("import posix; posix.close(posix.open(%q, posix.O_CREAT))\n", marker), func() bool { return exists(marker) }
}

// sourceArchive is a package whose build back end starts with code.
func sourceArchive(t *testing.T, name, code string) []byte {
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	for file, content := range map[string]string{
		"pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
		"backend.py":     code,
	} {
		must(must(archive.Create(name + "-1.0/" + file))(t).Write([]byte(content)))(t)
	}
	must(0, archive.Close())(t)
	return data.Bytes()
}
