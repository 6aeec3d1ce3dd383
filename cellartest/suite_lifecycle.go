package cellartest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

// newKey keeps runs apart on a back end whose sandboxes outlive them.
func newKey() string { return "conversation/" + rand.Text() }

const sleepLong = "import time\nprint('begun', flush=True)\ntime.sleep(600)"

func (s *suite) testLifecycle(t *testing.T) {
	stateful := features{cellar.FeatureState}
	s.test(t, "lifecycle/a key has one sandbox, also under a race", stateful, s.raceForKey)
	s.test(t, "lifecycle/sandboxes share nothing", nil, func(t *testing.T) {
		const leaveMarks = "import json, os\nseen = hasattr(json, 'mark'), os.path.exists('mark'), 'MARK' in os.environ\n" +
			"json.mark = os.environ['MARK'] = '1'\nopen('mark', 'w').close()\nseen"
		for range 2 {
			wantText(t, s.once(t, cellar.Spec{}, leaveMarks), "(False, False, False)")
		}
	})
	s.test(t, "lifecycle/sandboxes draw different numbers", nil, func(t *testing.T) { s.wantDistinct(t, "import random\nrandom.random()") })
	s.test(t, "lifecycle/an expired sandbox says so", stateful, s.expire)
	s.inSandbox(t, "lifecycle/close ends a running cell", features{cellar.FeatureStreaming}, func(t *testing.T, sandbox *cellar.Sandbox) {
		finish := begin(t, sandbox, sleepLong)
		must(t, sandbox.Close())
		if result := finish(); result.Status != cellar.StatusCancelled || result.State != cellar.StateLost {
			t.Errorf("got %s", summarize(result))
		}
		_, err := sandbox.Run(t.Context(), "1")
		wantError(t, "a cell after close", err, cellar.ErrClosed)
	})
	s.inSandbox(t, "lifecycle/reset empties the sandbox", features{cellar.FeatureFiles}, func(t *testing.T, sandbox *cellar.Sandbox) {
		wantValue(t, sandbox, "old = open('old', 'w').close()", "")
		must(t, sandbox.Reset(t.Context()))
		wantValue(t, sandbox, "'old' in globals()", "False")
		_, err := read(t.Context(), sandbox, "old")
		wantError(t, "a file from before", err, fs.ErrNotExist)
		if found, err := s.manager.Get(t.Context(), sandbox.ID()); found != sandbox {
			t.Errorf("its id no longer finds it: %v", err)
		}
	})
	s.inSandbox(t, "lifecycle/a sandbox describes itself", nil, func(t *testing.T, sandbox *cellar.Sandbox) {
		version := run(t, sandbox, "import platform\nprint(platform.python_version(), end='')").Stdout
		must(t, sandbox.Renew(t.Context(), time.Hour))
		runtime, err := sandbox.Inspect(t.Context())
		must(t, err)
		if runtime.Python != "" && runtime.Python != version {
			t.Errorf("Inspect says Python %s, and the kernel says %s", runtime.Python, version)
		}
		usage, err := sandbox.Usage(t.Context())
		if must(t, err); s.has(cellar.FeatureMemoryLimit) && usage == (cellar.Usage{}) {
			t.Error("the sandbox is said to use nothing")
		}
		listed, err := s.manager.List(t.Context())
		must(t, err)
		if !slices.ContainsFunc(listed, func(info cellar.Info) bool { return info.ID == sandbox.ID() }) {
			t.Error("the sandbox is not listed")
		}
	})
	s.test(t, "lifecycle/tenants have keys of their own", stateful, func(t *testing.T) {
		key := newKey()
		first := openKey(t, s.manager.Tenant("first", 0), key, cellar.Spec{})
		wantValue(t, first, "private = 1", "")
		wantValue(t, openKey(t, s.manager.Tenant("second", 0), key, cellar.Spec{}), "'private' in globals()", "False")
		_, err := s.manager.Tenant("second", 0).Get(t.Context(), first.ID())
		wantError(t, "another tenant's id", err, cellar.ErrNotFound)
	})
	s.test(t, "lifecycle/an unknown environment is refused by name", nil, func(t *testing.T) {
		_, err := s.manager.RunOnce(t.Context(), cellar.Job{Code: "pass", Spec: cellar.Spec{Environment: "never-defined"}})
		if err == nil || !strings.Contains(err.Error(), "never-defined") {
			t.Fatalf("got %v", err)
		}
	})
	if s.outlives {
		s.test(t, "lifecycle/another process finds the sandbox", stateful, s.findAgain)
	}
}

func (s *suite) raceForKey(t *testing.T) {
	key := newKey()
	failures := make([]error, 8)
	var racers sync.WaitGroup
	for i := range failures {
		racers.Go(func() {
			sandbox, err := s.manager.Sandbox(t.Context(), key)
			if err == nil {
				err = failure(sandbox.Run(t.Context(), "visits = globals().get('visits', 0) + 1"))
			}
			failures[i] = err
		})
	}
	racers.Wait()
	must(t, errors.Join(failures...))
	wantValue(t, openKey(t, s.manager, key, cellar.Spec{}), "visits", fmt.Sprint(len(failures)))
}

func (s *suite) wantDistinct(t *testing.T, code string) {
	first, second := s.once(t, cellar.Spec{}, code), s.once(t, cellar.Spec{}, code)
	wantStatus(t, first, cellar.StatusOK)
	if first.Text == second.Text {
		t.Errorf("two sandboxes both gave %q", first.Text)
	}
}

func (s *suite) expire(t *testing.T) {
	key := newKey()
	sandbox := openKey(t, s.manager, key, cellar.Spec{})
	wantValue(t, sandbox, "early = 1", "")
	must(t, sandbox.Renew(t.Context(), time.Second))
	eventually(t, "the sandbox to expire", func() bool {
		_, err := s.manager.Get(t.Context(), sandbox.ID())
		return errors.Is(err, cellar.ErrExpired)
	})
	_, err := sandbox.Run(t.Context(), "early")
	wantError(t, "a cell after the TTL", err, cellar.ErrExpired)
	result := run(t, openKey(t, s.manager, key, cellar.Spec{}), "early")
	if result.State != cellar.StateLost || !strings.Contains(result.Hint, "expired") {
		t.Errorf("the key's next sandbox does not explain itself: %s", summarize(result))
	}
}

func (s *suite) findAgain(t *testing.T) {
	key := newKey()
	maker := manage(t, s.newBackend(t), cellar.Config{})
	made := openKey(t, maker, key, cellar.Spec{Metadata: map[string]string{"owner": "maker"}})
	wantValue(t, made, "lasting = 5", "")
	must(t, maker.Close())

	found, err := s.manager.Get(t.Context(), made.ID())
	must(t, err)
	wantValue(t, openKey(t, s.manager, key, cellar.Spec{}), "lasting", "5")
	if info := found.Info(); info.Key != key || info.Metadata["owner"] != "maker" {
		t.Errorf("found %+v", info)
	}
}

// installPackages installs wheels that it builds in the sandbox, so it needs no index.
func (s *suite) installPackages(t *testing.T) {
	sandbox := s.open(t, cellar.Spec{})
	wantValue(t, sandbox, `
import importlib.util, subprocess, sys, zipfile
for name in ("by_shell", "by_magic", "by_child"):
    assert importlib.util.find_spec(name) is None
    with zipfile.ZipFile(f"{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"def main(): print({name!r})")
        wheel.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{name}-1.dist-info/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
`, "")
	must(t, failure(sandbox.Shell(t.Context(), "pip install --no-index by_shell-1-py3-none-any.whl && by_shell")))
	result := run(t, sandbox, `
import by_shell
%pip install --no-index by_magic-1-py3-none-any.whl
import by_magic
subprocess.check_call([sys.executable, "-m", "pip", "install", "--no-index", "by_child-1-py3-none-any.whl"])
import by_child
`)
	if wantStatus(t, result, cellar.StatusOK); len(result.Files) > 0 {
		t.Errorf("packages went into the workspace: %v", result.Files)
	}
	wantException(t, s.once(t, cellar.Spec{}, "import by_shell"), "ModuleNotFoundError", "by_shell")
}
