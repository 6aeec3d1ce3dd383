package cloudrun_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/cloudrun"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// launcher is the folder of one copy of testdata/launcher.py.
type launcher struct{ folder, python string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newLauncher(t *testing.T) launcher {
	t.Helper()
	python, err := exec.Command(testenv.Python(t), "-c", "import sys; print(sys.executable, end='')").Output()
	must(t, err)
	source, err := os.ReadFile("testdata/launcher.py")
	must(t, err)
	l := launcher{t.TempDir(), string(python)}
	syscall.ForkLock.Lock() // a fork that inherits the open file would make it busy
	err = os.WriteFile(l.path(), fmt.Appendf(nil, "#!%s -IS\n%s", python, source), 0o700)
	syscall.ForkLock.Unlock()
	must(t, err)
	if said, err := exec.Command(l.path(), "do", "--", "/bin/true").CombinedOutput(); err != nil {
		testenv.Unavailable(t, "the stand-in launcher cannot run here: %s", said)
	}
	t.Cleanup(func() {
		if left := l.live(); len(left) > 0 {
			t.Errorf("sandboxes were left running: %v", left)
		}
	})
	return l
}

func (l launcher) path() string { return filepath.Join(l.folder, "sandbox") }

func (l launcher) live() []string {
	names, _ := filepath.Glob(filepath.Join(l.folder, "*.live"))
	return names
}

func (l launcher) arguments() string {
	log, _ := os.ReadFile(filepath.Join(l.folder, "argv.log"))
	return string(log)
}

func (l launcher) backend(t *testing.T, config cloudrun.Config) cellar.Backend {
	t.Helper()
	config.Launcher, config.Environment.Python = l.path(), l.python
	backend, err := cloudrun.New(t.Context(), config)
	must(t, err)
	return backend
}

func (l launcher) manager(t *testing.T, config cloudrun.Config) *cellar.Manager {
	t.Helper()
	manager := cellar.NewManager(l.backend(t, config), cellar.Config{})
	t.Cleanup(func() { must(t, manager.Close()) })
	return manager
}

func TestConformance(t *testing.T) {
	for name, config := range map[string]cloudrun.Config{"stateful": {}, "stateless": {Stateless: true}} {
		t.Run(name, func(t *testing.T) {
			l := newLauncher(t)
			wanted := map[string]string{"stateful": testenv.GuestFeatures + "network secrets recovery", "stateless": "streaming interrupt files env functions network secrets"}[name]
			cellartest.TestBackend(t, func(t *testing.T) cellar.Backend {
				backend := l.backend(t, config)
				testenv.WantFeatures(t, backend.Capabilities().Features, wanted)
				return backend
			})
		})
	}
}

func TestNothingSecretIsInTheArgumentsAndNoWarningInTheResult(t *testing.T) {
	l := newLauncher(t)
	manager := l.manager(t, cloudrun.Config{Stateless: true, Environment: cellar.Environment{Env: map[string]string{"A": "hush-1"}}})
	const warning = "Failed to cleanup network namespace" // the cell's own must stay
	result, err := manager.RunOnce(t.Context(), cellar.Job{
		Code: fmt.Sprintf("import os, sys\nprint(%q, file=sys.stderr)\nos.environ['A'], os.environ['B'], 'hush-3'", warning),
		Spec: cellar.Spec{Env: map[string]string{"B": "hush-2"}},
	})
	must(t, err)
	if result.Text != "('hush-1', 'hush-2', 'hush-3')" || result.Stderr != warning+"\n" {
		t.Errorf("got %+v", result)
	}
	if arguments := l.arguments(); strings.Contains(arguments, "hush") || !strings.Contains(arguments, "--sandbox-name") {
		t.Errorf("the launcher got %s", arguments)
	}
}

func TestEgressIsOffUnlessAllowed(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer site.Close()
	l := newLauncher(t)
	for allow, want := range map[bool]cellar.Status{false: cellar.StatusError, true: cellar.StatusOK} {
		manager := l.manager(t, cloudrun.Config{AllowEgress: allow})
		result, err := manager.RunOnce(t.Context(), cellar.Job{Code: fmt.Sprintf("import urllib.request\nurllib.request.urlopen(%q)", site.URL)})
		if must(t, err); result.Status != want || manager.Capabilities().ClosesNetwork() == allow {
			t.Errorf("with AllowEgress %v: %+v", allow, result)
		}
	}
}

func TestATimeoutDeletesTheSandbox(t *testing.T) {
	l := newLauncher(t)
	result, err := l.manager(t, cloudrun.Config{Stateless: true}).RunOnce(t.Context(), cellar.Job{Code: "while True: pass"}, cellar.WithTimeout(time.Second))
	must(t, err)
	for deadline := time.Now().Add(time.Minute); !strings.Contains(l.arguments(), `["delete", "cellar-`) && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	if result.Status != cellar.StatusTimeout || !strings.Contains(l.arguments(), `["delete", "cellar-`) || len(l.live()) > 0 {
		t.Errorf("got %+v, after %s", result, l.arguments())
	}
}

func TestASandboxThatOutlivesItsLauncherIsDeleted(t *testing.T) {
	l := newLauncher(t)
	sandbox, err := l.manager(t, cloudrun.Config{}).Sandbox(t.Context(), "key")
	must(t, err)
	record, err := os.ReadFile(l.live()[0])
	must(t, err)
	var guest, parent int
	_, err = fmt.Sscan(string(record), &guest, &parent)
	must(t, errors.Join(err, syscall.Kill(guest, syscall.SIGSTOP), syscall.Kill(parent, syscall.SIGKILL)))
	must(t, syscall.Kill(guest, 0)) // the control: it is still there
	if must(t, sandbox.Close()); len(l.live()) > 0 {
		t.Errorf("it was not deleted: %s", l.arguments())
	}
}

func TestASandboxThatAppearsAfterItWasGivenUpIsDeleted(t *testing.T) {
	l := newLauncher(t)
	// This launcher is so slow that it makes its sandbox only after the first deletion.
	slow := launcher{t.TempDir(), l.python}
	must(t, os.WriteFile(slow.path(), []byte(`#!/bin/sh
cd "$(dirname "$0")"
if [ "$1" = delete ]; then
	[ -e asked ] && exec rm late.live
	touch asked late.live
	echo "not found" >&2
	exit 1
fi
exec sleep 600`), 0o700))
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err := slow.manager(t, cloudrun.Config{}).Sandbox(ctx, "key")
	if !errors.Is(err, context.DeadlineExceeded) || len(slow.live()) > 0 {
		t.Errorf("got %v, and left %v", err, slow.live())
	}
}

func TestErrorsNameTheFix(t *testing.T) {
	l := newLauncher(t)
	failing := filepath.Join(t.TempDir(), "sandbox")
	must(t, os.WriteFile(failing, []byte("#!/bin/sh\necho 'no room for a sandbox' >&2\necho 'failed to unmount netns file' >&2\nexit 1"), 0o700))
	for want, config := range map[string]cloudrun.Config{
		"--sandbox-launcher":    {Launcher: filepath.Join(t.TempDir(), "absent")},
		"Environment.Python":    {Launcher: l.path(), Environment: cellar.Environment{Python: "no-such-python"}},
		"service's own image":   {Launcher: l.path(), Environment: cellar.Environment{Packages: []string{"pandas"}}},
		"no room for a sandbox": {Launcher: failing, Environment: cellar.Environment{Python: l.python}},
	} {
		backend, err := cloudrun.New(t.Context(), config)
		if err == nil {
			manager := cellar.NewManager(backend, cellar.Config{})
			_, err = manager.RunOnce(t.Context(), cellar.Job{Code: "1"})
			must(t, manager.Close())
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
}

func TestASlowDeletionIsNoFailure(t *testing.T) {
	t.Parallel()
	l := newLauncher(t)
	must(t, os.WriteFile(filepath.Join(l.folder, "slow"), nil, 0o600)) // until the test's folder goes
	sandbox, err := l.manager(t, cloudrun.Config{}).Sandbox(t.Context(), "key")
	must(t, err)
	record, err := os.ReadFile(l.live()[0])
	must(t, err)
	var guest int
	_, err = fmt.Sscan(string(record), &guest)
	must(t, errors.Join(err, syscall.Kill(guest, syscall.SIGSTOP))) // so that only a deletion ends it
	if must(t, sandbox.Close()); len(l.live()) > 0 {
		t.Errorf("it was not deleted: %s", l.arguments())
	}
}

func TestTheChecksNameWhatTheLauncherRefused(t *testing.T) {
	t.Parallel()
	l := newLauncher(t)
	if failures := testenv.FailedChecks(t, l.backend(t, cloudrun.Config{}), 4); failures != "" {
		t.Error(failures)
	}
	must(t, os.WriteFile(filepath.Join(l.folder, "refuse"), nil, 0o600))
	if failures := testenv.FailedChecks(t, l.backend(t, cloudrun.Config{}), 4); !strings.HasPrefix(failures, "delete") || !strings.Contains(failures, "permission denied") {
		t.Errorf("got %q", failures)
	}
}
