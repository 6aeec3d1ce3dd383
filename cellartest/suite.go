package cellartest

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

// patience bounds every wait for something that should happen at once.
const patience = time.Minute

// hostVariable is set in this process before the back end is made, and must not reach a sandbox.
const hostVariable = "CELLARTEST_HOST_ONLY"

// TestBackend checks a back end against the contract, for the features that it
// declares, and checks that it refuses the others by name. It needs only the
// standard library in the sandbox.
//
// It calls newBackend a few times, and closes what it gets. Its subtests run in
// parallel and end after it returns, so clean up with t.Cleanup.
func TestBackend(t *testing.T, newBackend func(*testing.T) cellar.Backend) {
	t.Helper()
	must(t, os.Setenv(hostVariable, "1")) // t.Setenv would bar the caller from t.Parallel
	s := newSuite(t, newBackend)
	s.runCases(t, func(c cellCase) bool { return len(c.Modules) == 0 })
	s.testRefusals(t)
	s.testLifecycle(t)
	s.testExecution(t)
	s.testCommands(t)
	s.testWorkbench(t)
	s.testFiles(t)
	s.testWatches(t)
	s.testHostFolders(t)
	s.testNetwork(t)
	s.testSecrets(t)
	s.testGrading(t)
	s.testFunctions(t)
	if !s.outlives { // such a back end keeps what it saves itself
		s.testSaves(t)
	}
	s.testSnapshots(t)
}

// TestSnapshots is the part of [TestBackend] for [cellar.FeatureSnapshots], for a back end that has it only with some settings.
func TestSnapshots(t *testing.T, newBackend func(*testing.T) cellar.Backend) {
	s := newSuite(t, newBackend)
	if !s.has(cellar.FeatureSnapshots) {
		t.Fatal("the back end does not offer snapshots")
	}
	s.testSnapshots(t)
}

// TestLibraries is [TestBackend] for what takes packages. modules names those
// that the back end's sandboxes have, out of numpy, pandas, matplotlib, pyarrow,
// openpyxl, polars, duckdb and pip.
func TestLibraries(t *testing.T, newBackend func(*testing.T) cellar.Backend, modules ...string) {
	t.Helper()
	s := newSuite(t, newBackend)
	missing := func(module string) bool { return !slices.Contains(modules, module) }
	s.runCases(t, func(c cellCase) bool { return len(c.Modules) > 0 && !slices.ContainsFunc(c.Modules, missing) })
	if !missing("numpy") {
		s.test(t, "sandboxes draw different NumPy numbers", nil, func(t *testing.T) {
			s.wantDistinct(t, "import numpy\nnumpy.random.rand()")
		})
	}
	if !missing("pandas") && !missing("polars") {
		s.test(t, "saves/frames come back", features{cellar.FeatureSnapshots}, s.saveFrames)
	}
	if !missing("pip") {
		s.test(t, "installed packages work at once and stay in their sandbox", features{cellar.FeatureState, cellar.FeatureShell}, s.installPackages)
	}
}

type features = []cellar.Feature

type suite struct {
	newBackend func(*testing.T) cellar.Backend
	backend    cellar.Backend
	manager    *cellar.Manager
	// outlives says that sandboxes outlive their manager.
	outlives bool
}

func newSuite(t *testing.T, newBackend func(*testing.T) cellar.Backend) *suite {
	t.Helper()
	s := &suite{newBackend: newBackend}
	backend := newBackend(t)
	_, s.outlives = backend.(cellar.Finder)
	s.backend, s.manager = backend, manage(t, backend, cellar.Config{})
	return s
}

func manage(t *testing.T, backend cellar.Backend, config cellar.Config) *cellar.Manager {
	manager := cellar.NewManager(backend, config)
	t.Cleanup(func() { must(t, manager.Close()) })
	return manager
}

func (s *suite) has(feature cellar.Feature) bool { return s.manager.Capabilities().Has(feature) }

// test runs a subtest if the back end declares what it needs. testRefusals covers the rest.
func (s *suite) test(t *testing.T, name string, needs features, test func(*testing.T)) {
	t.Helper()
	if !slices.ContainsFunc(needs, func(feature cellar.Feature) bool { return !s.has(feature) }) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// inSandbox is test for a subtest that takes a default sandbox.
func (s *suite) inSandbox(t *testing.T, name string, needs features, test func(*testing.T, *cellar.Sandbox)) {
	t.Helper()
	s.test(t, name, append(needs, cellar.FeatureState), func(t *testing.T) { test(t, s.open(t, cellar.Spec{})) })
}

func (s *suite) open(t *testing.T, spec cellar.Spec) *cellar.Sandbox {
	t.Helper()
	return openKey(t, s.manager, "", spec)
}

func openKey(t *testing.T, manager *cellar.Manager, key string, spec cellar.Spec) *cellar.Sandbox {
	t.Helper()
	sandbox, _, err := manager.Open(t.Context(), key, spec)
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.Close()) })
	return sandbox
}

// once runs a cell in a sandbox of its own, which every back end can do.
func (s *suite) once(t *testing.T, spec cellar.Spec, code string, options ...cellar.Option) *cellar.Result {
	t.Helper()
	result, err := s.manager.RunOnce(t.Context(), cellar.Job{Code: code, Spec: spec}, options...)
	must(t, err)
	return result
}

type runner interface {
	Run(context.Context, string, ...cellar.Option) (*cellar.Result, error)
}

func run(t *testing.T, kernel runner, code string, options ...cellar.Option) *cellar.Result {
	t.Helper()
	result, err := kernel.Run(t.Context(), code, options...)
	must(t, err)
	return result
}

// underGVisor goes by the release that gVisor gives, whatever the host runs.
func underGVisor(t *testing.T, sandbox *cellar.Sandbox) bool {
	t.Helper()
	return run(t, sandbox, "__import__('os').uname().release").Text == "'4.4.0'"
}

// wantValue runs a cell that must end well, with text as its value.
func wantValue(t *testing.T, kernel runner, code, text string) {
	t.Helper()
	wantText(t, run(t, kernel, code), text)
}

func wantText(t *testing.T, result *cellar.Result, text string) {
	t.Helper()
	if result.Status != cellar.StatusOK || result.Text != text {
		t.Fatalf("want the value %q, got %s", text, summarize(result))
	}
}

func wantStatus(t *testing.T, result *cellar.Result, status cellar.Status) {
	t.Helper()
	if result.Status != status {
		t.Fatalf("want the status %s, got %s", status, summarize(result))
	}
}

// wantException checks the exception's name, and a part of its message.
func wantException(t *testing.T, result *cellar.Result, name, part string) {
	t.Helper()
	if result.Error == nil || result.Error.Name != name || !strings.Contains(result.Error.Message, part) {
		t.Errorf("want a %s that mentions %q, got %s", name, part, summarize(result))
	}
}

func wantError(t *testing.T, what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%s: want the error %q, got %v", what, want, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, sandbox *cellar.Sandbox, name, content string) {
	t.Helper()
	must(t, sandbox.WriteFile(t.Context(), name, strings.NewReader(content)))
}

func read(ctx context.Context, sandbox *cellar.Sandbox, name string) (string, error) {
	reader, err := sandbox.ReadFile(ctx, name)
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(reader)
	return string(content), errors.Join(err, reader.Close())
}

func wantFile(t *testing.T, sandbox *cellar.Sandbox, name, want string) {
	t.Helper()
	if got, err := read(t.Context(), sandbox, name); err != nil || got != want {
		t.Errorf("%s holds %.100q (error: %v), want %.100q", name, got, err, want)
	}
}

// whenPrinted calls act once, when stdout first holds text.
func whenPrinted(text string, act func()) cellar.Option {
	var seen string
	var done bool
	return cellar.WithOutput(func(output cellar.Output) {
		if done || output.Kind != cellar.OutputStdout {
			return
		}
		if seen += output.Text; strings.Contains(seen, text) {
			done = true
			act()
		}
	})
}

// begin starts a cell and returns once it has printed "begun". finish waits for its result.
func begin(t *testing.T, kernel runner, code string) (finish func() *cellar.Result) {
	t.Helper()
	begun, ended := make(chan struct{}), make(chan struct{})
	var result *cellar.Result
	var err error
	go func() {
		defer close(ended)
		result, err = kernel.Run(t.Context(), code, whenPrinted("begun", func() { close(begun) }))
	}()
	select {
	case <-begun:
	case <-ended:
		must(t, err)
		t.Fatalf("the cell ended too soon: %s", summarize(result))
	}
	return func() *cellar.Result {
		t.Helper()
		<-ended
		must(t, err)
		return result
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}
