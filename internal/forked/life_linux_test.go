package forked_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const doomedHostVariable = "CELLAR_TEST_DOOMED_HOST"

// runDoomedHost is a program that gets a sandbox busy and waits to be killed.
func runDoomedHost() {
	ctx := context.Background()
	b, err := native.New(ctx, native.Config{Environment: cellar.Environment{Python: os.Getenv(doomedHostVariable), Preload: []string{}}})
	if err != nil {
		panic(err)
	}
	sandbox, err := cellar.NewManager(b, cellar.Config{}).Sandbox(ctx, "key")
	if err != nil {
		panic(err)
	}
	_, _ = sandbox.Run(ctx, "import subprocess\nsubprocess.Popen(['sleep', '600'], start_new_session=True)", cellar.WithCheckpoint())
	_, _ = sandbox.Run(ctx, "print('busy')\nsum(range(10**15))", cellar.WithOutput(func(cellar.Output) { fmt.Println() }))
	os.Exit(1)
}

func TestNothingOutlivesAKilledHost(t *testing.T) {
	host := exec.Command(os.Args[0])
	host.Env, host.Stderr = append(os.Environ(), doomedHostVariable+"="+testenv.Python(t)), os.Stderr
	stdout, err := host.StdoutPipe()
	if err = errors.Join(err, host.Start()); err != nil {
		t.Fatal(err)
	}
	_, err = bufio.NewReader(stdout).ReadString('\n')
	processes := descendants(host.Process.Pid)
	var cgroups []string
	for _, pid := range processes {
		cgroups = append(cgroups, cgroupsOf(pid)...)
	}
	_ = host.Process.Kill()
	_ = host.Wait()
	if err != nil || len(processes) < 6 { // launcher, template, supervisor, kernel, standby and sleep
		t.Fatalf("the host had processes %v, %v", processes, err)
	}
	eventually(t, "its processes end", func() bool { return !slices.ContainsFunc(processes, isRunning) })
	if b, _ := bare(t); b.inner.Controllers().Version == 1 && len(cgroups) == 0 {
		t.Error("the sandbox was in no cgroup")
	}
	eventually(t, "the next start has cleared its cgroups", func() bool { return !slices.ContainsFunc(cgroups, exists) })
}

func TestClosingLeavesNothing(t *testing.T) {
	countFiles := func() int {
		entries, _ := os.ReadDir("/proc/self/fd")
		return len(entries)
	}
	bare(t) // the runtime opens some descriptors once
	files, before := countFiles(), descendants(os.Getpid())
	manager := manage(t, start(t, native.Config{Environment: cellar.Environment{Preload: []string{}}}))
	for _, spec := range []cellar.Spec{{}, {}, {Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data"}}}} {
		value(t, open(t, manager, spec), "import subprocess\np = subprocess.Popen(['sleep', '600'], start_new_session=True)")
	}
	processes := slices.DeleteFunc(descendants(os.Getpid()), func(pid int) bool { return slices.Contains(before, pid) })
	var cgroups []string
	for _, pid := range processes {
		cgroups = append(cgroups, cgroupsOf(pid)...)
	}
	if err := manager.Close(); err != nil || len(processes) < 11 {
		t.Fatal(err, processes)
	}
	if slices.ContainsFunc(processes, isRunning) || slices.ContainsFunc(cgroups, exists) {
		t.Errorf("some of %v and %v are left", processes, cgroups)
	}
	eventually(t, "its descriptors are closed", func() bool { return countFiles() <= files })
}

func TestADeadTemplateOrSpareIsReplaced(t *testing.T) {
	b := start(t, native.Config{Environment: cellar.Environment{Preload: []string{}}})
	manager := manage(t, b)
	if err := manager.Warm(t.Context(), cellar.Spec{}); err != nil {
		t.Fatal(err)
	}
	first := currentTemplate(b)
	spares := descendants(first.Launcher().Pid)[1:] // the template comes first
	if len(spares) != 4 {
		t.Fatalf("the spares' supervisors and kernels are %v", spares)
	}
	for _, pid := range spares {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	sandbox, err := manager.Sandbox(t.Context(), "key")
	if err != nil {
		t.Fatal(err)
	}
	value(t, sandbox, "x = 1")

	result, err := sandbox.Run(t.Context(), "print(x)\nwhile True: pass", cellar.WithOutput(func(cellar.Output) { first.Kill() }))
	if err != nil || result.Status != cellar.StatusCrashed || result.State != cellar.StateLost || !strings.HasPrefix(result.Stdout, "1") {
		t.Fatalf("got %+v, %v", result, err)
	}
	if sandbox, err = manager.Sandbox(t.Context(), "key"); err != nil {
		t.Fatal(err)
	}
	if result := run(t, sandbox, "x"); result.State != cellar.StateLost || !strings.Contains(result.Hint, "new sandbox") {
		t.Errorf("got %+v", result)
	}
}

// logLines is a log that a test can wait on.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) { l <- string(line); return len(line), nil }

func TestATemplatesDeathIsLoggedAndItsRetirementIsNot(t *testing.T) {
	logged := make(logLines, 100)
	b := start(t, native.Config{Environment: cellar.Environment{Preload: []string{}}, Spares: -1})
	manager := cellar.NewManager(b, cellar.Config{Logger: slog.New(slog.NewTextHandler(logged, &slog.HandlerOptions{Level: slog.LevelWarn}))})
	defer func() { _ = manager.Close() }()
	_ = open(t, manager, cellar.Spec{}).Close()
	first := currentTemplate(b)
	_ = first.Launcher().Kill()
	<-first.Dead()
	if len(logged) != 1 || !strings.Contains(<-logged, "a template died") {
		t.Error("the death was not logged once")
	}
	_ = open(t, manager, cellar.Spec{}).Close()
	second := currentTemplate(b)
	_ = manager.Close()
	if <-second.Dead(); len(logged) > 0 {
		t.Errorf("closing logged %s", <-logged)
	}
}

func TestAStoppedTemplateIsReplacedAndKeepsItsSandboxes(t *testing.T) {
	b, manager := bare(t)
	stopped := currentTemplate(b)
	veteran := open(t, manager, cellar.Spec{})
	value(t, veteran, "x = 1")
	if err := syscall.Kill(descendants(stopped.Launcher().Pid)[0], syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	b.inner.ForkTimeout = 100 * time.Millisecond
	request := cellar.Request{Spec: cellar.Spec{Limits: cellar.DefaultLimits()}}
	if err := b.inner.CreateOnce(t.Context(), request); !errors.Is(err, forked.ErrRetry) { // which Create tries again
		t.Fatal(err)
	}
	b.inner.ForkTimeout = time.Minute
	if got := value(t, open(t, manager, cellar.Spec{}), "2") + value(t, veteran, "x"); got != "21" {
		t.Errorf("got %s", got)
	}
	_ = veteran.Close()
	eventually(t, "it ends", func() bool { return !stopped.Alive() })
}

func TestAnOldTemplateIsReplacedAndEndsWithItsLastSandbox(t *testing.T) {
	b, manager := bare(t)
	old := currentTemplate(b)
	veteran := open(t, manager, cellar.Spec{})
	old.Age()
	_ = open(t, manager, cellar.Spec{}).Close()
	eventually(t, "it has a successor", func() bool { return currentTemplate(b) != old })
	if value(t, veteran, "hash('text')") == value(t, open(t, manager, cellar.Spec{}), "hash('text')") {
		t.Error("a new sandbox has the old hash seed")
	}
	_ = veteran.Close()
	eventually(t, "it ends", func() bool { return !old.Alive() })
}

func TestAModuleThatCannotBeForkedIsNotPreloaded(t *testing.T) {
	python := venvWith(t, map[string]string{
		"threaded.py": "import threading, time\nthreading.Thread(target=time.sleep, args=[600], daemon=True).start()",
		"sharing.py":  "import mmap\nshared = mmap.mmap(-1, 4096)",
		"reading.py":  "file = open(__file__, 'rb', buffering=0)",
	})
	for module, want := range map[string]string{"threaded": "thread", "sharing": "shared memory", "absent": "Environment.Packages", "a;b": "module's name"} {
		_, err := native.New(t.Context(), native.Config{Environment: cellar.Environment{Python: python, Preload: []string{module}}})
		wantError(t, err, "cannot preload", want)
	}
	manager := manage(t, start(t, native.Config{Environment: cellar.Environment{Python: python, Preload: []string{"reading"}}}))
	for range 2 { // each has a position of its own in a file that the module left open
		if got := value(t, open(t, manager, cellar.Spec{}), "import reading\nreading.file.read(4)"); got != "b'file'" {
			t.Errorf("got %s", got)
		}
	}
}

func TestNamedEnvironments(t *testing.T) {
	other := cellar.Environment{Python: testenv.Python(t), Preload: []string{"colorsys"}, Env: map[string]string{"WHICH": "other"}}
	manager := manage(t, start(t, native.Config{Environment: cellar.Environment{Preload: []string{}}, Environments: map[string]cellar.Environment{"other": other}}))
	const look = "import os, sys\nos.environ.get('WHICH'), 'colorsys' in sys.modules"
	for name, want := range map[string]string{"": "(None, False)", "other": "('other', True)"} {
		if got := value(t, open(t, manager, cellar.Spec{Environment: name}), look); got != want {
			t.Errorf("environment %q: got %s, want %s", name, got, want)
		}
	}
	_, _, err := manager.Open(t.Context(), "", cellar.Spec{Environment: "third"})
	wantError(t, err, `"third"`, `"other"`)
}
