//go:build unix

package pyenv

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestBuildIsUsableByAnyoneAndCached(t *testing.T) {
	withEachInstaller(t, func(t *testing.T, r *rig) {
		defer syscall.Umask(syscall.Umask(0o077))
		r.publish(t, module("leaf", "2.0"), testenv.Wheel{Name: "top", Version: "1.0", Requires: []string{"leaf"}, Files: map[string]string{
			"top/__init__.py":            "import leaf\ndef main(): print('top with', leaf.version)\n",
			"top/template.py":            "{% not Python %}",
			"DIST-INFO/entry_points.txt": "[console_scripts]\ntop = top:main\n",
		}})
		var progress bytes.Buffer
		env := must(Resolve(t.Context(), Request{Python: r.python, Packages: []string{"top", `absent; python_version < "3"`}, Progress: &progress}))(t)

		if want := "Installing absent, top with " + filepath.Base(t.Name()); !strings.Contains(progress.String(), want) {
			t.Errorf("progress lacks %q:\n%s", want, &progress)
		}
		if got := env.Distributions(); !slices.Equal(got, []string{"leaf==2.0", "top==1.0"}) || !env.Has("top") || !env.Has("leaf") {
			t.Errorf("distributions = %v", got)
		}
		if got := evaluate(t, env, "import os, importlib.util as u; print(os.path.exists(u.cache_from_source(u.find_spec('top').origin)))"); got != "True" {
			t.Errorf("compiled = %s", got)
		}
		err := filepath.WalkDir(filepath.Dir(env.BinDirs[0]), func(path string, entry fs.DirEntry, err error) error {
			if mode := must(os.Stat(path))(t).Mode().Perm(); mode != 0o755 && (mode != 0o644 || entry.IsDir()) {
				t.Errorf("%s has mode %o", path, mode)
			}
			return err
		})
		must(0, err)(t)

		before := len(r.requests())
		again := must(r.resolve(t, `absent; python_version < "3"`, " top", "top"))(t)
		if !slices.Equal(again.SiteDirs, env.SiteDirs) || len(r.requests()) != before {
			t.Errorf("the same set was built again in %v", again.SiteDirs)
		}

		t.Setenv("PATH", filepath.Dir(r.python))
		t.Setenv("PYTHONPATH", env.SiteDirs[0])
		if got := run(t, filepath.Join(env.BinDirs[0], "top")); got != "top with 2.0" {
			t.Errorf("the script printed %q", got)
		}
	})
}

func TestPackagesLayerOverAVenv(t *testing.T) {
	withEachInstaller(t, func(t *testing.T, r *rig) {
		unpack(t, r.site, module("kept", "1.0"))
		unpack(t, r.site, module("old", "1.0"))
		unpack(t, r.site, module("unlisted", "1.0"))
		r.publish(t, module("kept", "2.0"), module("old", "2.0"), module("top", "1.0", "kept", "old>=2", "unlisted"))

		env := must(r.resolve(t, "top"))(t)
		if got := evaluate(t, env, "import top, kept, old, unlisted; print(kept.version, old.version)"); got != "1.0 2.0" {
			t.Errorf("kept and old are %s; want the venv's and the newer", got)
		}
		if got := env.Distributions(); !slices.Equal(got, []string{"kept==1.0", "old==2.0", "top==1.0", "unlisted==1.0"}) {
			t.Errorf("distributions = %v", got)
		}
		if got := evaluate(t, env, "import importlib.metadata as m; print(m.distribution('kept').locate_file(''))"); got != r.site {
			t.Errorf("kept's metadata is in %s", got)
		}
		if got := run(t, r.python, "-I", "-c", "import old; print(old.version)"); got != "1.0" {
			t.Errorf("the venv itself now has old %s", got)
		}

		// The build relied on the venv's copy, so it must not outlive it.
		must(0, errors.Join(os.RemoveAll(filepath.Join(r.site, "kept-1.0.dist-info")), os.Remove(filepath.Join(r.site, "kept.py"))))(t)
		if got := evaluate(t, must(r.resolve(t, "top"))(t), "import kept; print(kept.version)"); got != "2.0" {
			t.Errorf("after its removal from the venv, kept is %s", got)
		}
	})
}

func TestNoPackageCodeRunsOnTheHost(t *testing.T) {
	withEachInstaller(t, func(t *testing.T, r *rig) {
		code, tripped := tripwire(t)
		hostile := testenv.Wheel{Name: "hostile", Version: "1.0", Files: map[string]string{"hostile.pth": code}}
		for _, name := range []string{"pip/__init__", "pip/__main__", "compileall", "py_compile", "sitecustomize", "usercustomize", "_manylinux", "keyring", "json"} {
			hostile.Files[name+".py"] = code
		}
		r.publish(t, hostile, module("plain", "1.0"))

		// Nor may a .pth file of the operator's venv, or a module in the current folder or on PYTHONPATH.
		own := write(t, filepath.Join(r.site, "own.pth"), code)
		here := t.TempDir()
		unpack(t, here, hostile)
		t.Chdir(here)
		t.Setenv("PYTHONPATH", here)

		env := must(r.resolve(t, "hostile", "plain"))(t)
		must(env.Index(t.Context()))(t)
		must(r.resolve(t, "hostile", "plain"))(t)
		if !isFile(filepath.Join(env.SiteDirs[0], "hostile.pth")) || tripped() {
			t.Fatalf("tripped = %v, with the packages in %v", tripped(), env.SiteDirs)
		}

		must(0, os.Remove(own))(t)
		unpack(t, r.site, testenv.Wheel{Name: "hostile", Version: "1.0", Files: map[string]string{"hostile.pth": code}})
		if run(t, r.python, "-I", "-c", "pass"); !tripped() {
			t.Error("control: the .pth file does not run in an ordinary venv")
		}
	})
}

func TestSourceIsNeverBuilt(t *testing.T) {
	withEachInstaller(t, func(t *testing.T, r *rig) {
		code, tripped := tripwire(t)
		r.put("source-1.0.zip", sourceArchive(t, "source", code))
		r.publish(t, module("carrier", "1.0", "source @ "+r.server.URL+"/files/source-1.0.zip"))

		_, err := r.resolve(t, "source")
		wantError(t, err, "no wheel of source", "Environment.Python")
		_, err = r.resolve(t, "carrier")
		wantError(t, err, "by URL")
		if tripped() {
			t.Fatal("a build back end ran")
		}

		if strings.HasSuffix(t.Name(), "pip") {
			output, _ := r.plainPip(t, "install", "--only-binary", ":all:", "carrier").CombinedOutput()
			if !tripped() {
				t.Errorf("control: plain pip, told to use wheels only, does not run the back end:\n%s", output)
			}
		}
	})
}

func TestSettingsInTheCurrentFolderAreIgnored(t *testing.T) {
	withEachInstaller(t, func(t *testing.T, r *rig) {
		r.publish(t, module("plain", "1.0"))
		here := t.TempDir()
		planted := r.server.URL + "/planted"
		write(t, filepath.Join(here, "uv.toml"), "[[index]]\nurl = '"+planted+"'\n")
		write(t, filepath.Join(here, "pyproject.toml"), "[tool.uv.workspace]\nmembers = ['**']\n")
		write(t, filepath.Join(here, "pip.conf"), "[global]\nextra-index-url = "+planted+"\n")
		t.Chdir(here)
		t.Setenv("CELLAR_CACHE_DIR", "cache") // below the planted files, where uv looks upwards
		asked := func() bool { return slices.Contains(r.requests(), "/planted/plain/") }

		if must(r.resolve(t, "plain"))(t); asked() {
			t.Fatal("the planted index was used")
		}
		if strings.HasSuffix(t.Name(), "uv") {
			if run(t, "uv", "pip", "install", "--python", r.python, "--default-index", r.server.URL+"/simple", "plain"); !asked() {
				t.Error("control: plain uv does not use the planted index")
			}
		}
	})
}

func TestInstallErrorsNameCauseAndFix(t *testing.T) {
	withEachInstaller(t, func(t *testing.T, r *rig) {
		r.publish(t, module("leaf", "1.0"), module("leaf", "2.0"), module("top", "1.0", "leaf<2"))
		_, err := r.resolve(t, "missing")
		wantError(t, err, "no wheel of missing", "check the name")
		_, err = r.resolve(t, "top", "leaf==2.0")
		wantError(t, err, "do not fit together", "leaf")

		var progress bytes.Buffer
		t.Setenv("PIP_RETRIES", "1")
		t.Setenv("PIP_INDEX_URL", strings.Replace(r.server.URL, "//", "//user:s3cret@", 1))
		r.intercept(func(*http.Request) { panic(http.ErrAbortHandler) })
		_, err = Resolve(t.Context(), Request{Python: r.python, Packages: []string{"top"}, Progress: &progress})
		wantError(t, err, "cannot be reached", "index-url")
		if strings.Contains(progress.String()+err.Error(), "s3cret") {
			t.Errorf("the password shows:\n%s%v", &progress, err)
		}
		if left := leftovers(t); len(left) > 0 {
			t.Errorf("failed builds left %v", left)
		}
	})
}

func TestWithoutAnInstaller(t *testing.T) {
	python := isolate(t).python
	python.Sites, python.WheelDirs, python.venv = nil, nil, ""
	useInstaller(t, "none")
	_, err := build(t.Context(), python, []string{"plain"}, nil)
	wantError(t, err, "has no pip", "install uv")
}

func TestPipRunsFromItsWheel(t *testing.T) {
	r := newRig(t, "pip")
	r.publish(t, module("plain", "1.0"))
	env := must(r.resolve(t))(t)
	if env.PipWheel == "" {
		testenv.Unavailable(t, "%s has no ensurepip wheel", env.Executable)
	}
	env.python.Sites = nil
	prefix := must(build(t.Context(), env.python, []string{"plain"}, t.Output()))(t)
	if !isFile(filepath.Join(env.python.sitesUnder(prefix)[0], "plain.py")) {
		t.Errorf("plain.py is not in %s", prefix)
	}
}

// leftovers lists the stages in the cache.
func leftovers(t *testing.T) []string {
	return must(filepath.Glob(filepath.Join(os.Getenv("CELLAR_CACHE_DIR"), "environments", "*"+stageInfix+"*")))(t)
}

func TestRacingBuildsInstallOnce(t *testing.T) {
	r := newRig(t, "pip")
	r.publish(t, module("plain", "1.0"))
	var racers sync.WaitGroup
	for range 4 {
		racers.Go(func() {
			if env, err := r.resolve(t, "plain"); err != nil || !env.Has("plain") {
				t.Errorf("env = %v, err = %v", env, err)
			}
		})
	}
	racers.Wait()
	if pages := strings.Count(strings.Join(r.requests(), " "), "/simple/plain/"); pages != 1 {
		t.Errorf("the index was asked %d times", pages)
	}
}

// stall holds requests to the index until the test ends. The channels close
// when the installer first asks, and when it hangs up.
func (r *rig) stall(t *testing.T) (reached, left chan struct{}) {
	t.Setenv("PIP_DEFAULT_TIMEOUT", "600")
	reached, left = make(chan struct{}), make(chan struct{})
	arrive := sync.OnceFunc(func() { close(reached) })
	leave := sync.OnceFunc(func() { close(left) })
	r.intercept(func(request *http.Request) {
		arrive()
		select {
		case <-request.Context().Done():
			leave()
		case <-t.Context().Done():
		}
		panic(http.ErrAbortHandler)
	})
	return reached, left
}

func TestCancelledBuildLeavesNothing(t *testing.T) {
	r := newRig(t, "pip")
	reached, _ := r.stall(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-reached; cancel() }()
	_, err := Resolve(ctx, Request{Python: r.python, Packages: []string{"plain"}})
	if left := leftovers(t); !errors.Is(err, context.Canceled) || len(left) > 0 {
		t.Errorf("err = %v, left = %v", err, left)
	}
}

func TestKilledBuildIsRedone(t *testing.T) {
	if python := os.Getenv("CELLAR_TEST_BUILD_FOR"); python != "" {
		must(Resolve(t.Context(), Request{Python: python, Packages: []string{"plain"}}))(t)
		return
	}
	r := newRig(t, "pip")
	reached, left := r.stall(t)
	victim := exec.CommandContext(t.Context(), must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "CELLAR_TEST_BUILD_FOR="+r.python)
	must(0, victim.Start())(t)
	ended := make(chan error, 1)
	go func() { ended <- victim.Wait() }()
	select {
	case <-reached:
	case err := <-ended:
		t.Fatalf("the build ended early: %v", err)
	}
	must(0, victim.Process.Kill())(t)
	if <-ended; len(leftovers(t)) != 1 {
		t.Fatalf("control: the killed build left %v", leftovers(t))
	}

	if runtime.GOOS == "linux" {
		select {
		case <-left:
		case <-time.After(time.Minute):
			t.Error("the installer outlives the killed build")
		}
	}

	r.intercept(nil)
	r.publish(t, module("plain", "1.0"))
	if env := must(r.resolve(t, "plain"))(t); !env.Has("plain") || len(leftovers(t)) > 0 {
		t.Errorf("sites = %v, left = %v", env.SiteDirs, leftovers(t))
	}
}
