package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/cellartest"
)

// playCommand makes the test binary the command itself.
const playCommand = "TEST_PLAY_CELLAR"

// onlyNative keeps tests from falling back to this machine's Docker.
const onlyNative = "CELLAR_BACKEND=native"

func TestMain(m *testing.M) {
	if os.Getenv(playCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// program is the real command, as a process of its own in an empty folder.
func program(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	binary, err := os.Executable()
	noError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = t.TempDir(), append(os.Environ(), playCommand+"=1"), 10*time.Second
	cmd.Env = append(cmd.Env, onlyNative)
	if python := os.Getenv("CELLAR_TEST_PYTHON"); python != "" {
		cmd.Env = append(cmd.Env, "CELLAR_PYTHON="+python)
	}
	return cmd
}

// invocation is how a command ended.
type invocation struct {
	t              *testing.T
	code           int
	stdout, stderr string
	// config is what the back end was made with, if invoke got that far.
	config *auto.Config
}

func complete(t *testing.T, cmd *exec.Cmd) invocation {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return invocation{t: t, code: cmd.ProcessState.ExitCode(), stdout: stdout.String(), stderr: stderr.String()}
}

// invoke runs the command in this process, on a fake. It cannot run in parallel.
func invoke(t *testing.T, fake *cellartest.Fake, stdin string, args ...string) invocation {
	t.Helper()
	ended := invocation{t: t}
	original := newBackend
	defer func() { newBackend = original }()
	newBackend = func(_ context.Context, config auto.Config) (cellar.Backend, error) {
		ended.config = &config
		return fake, nil
	}
	var stdout, stderr strings.Builder
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...))
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&stdout)
	root.SetErr(&stderr)
	ended.code = exitCode(root.ExecuteContext(t.Context()), &stderr)
	ended.stdout, ended.stderr = stdout.String(), stderr.String()
	return ended
}

// exits checks the exit code, and parts of stderr.
func (i invocation) exits(code int, stderr ...string) invocation {
	i.t.Helper()
	if i.code != code {
		i.t.Fatalf("exit code %d, want %d\nstdout: %.2000s\nstderr: %.2000s", i.code, code, i.stdout, i.stderr)
	}
	hasParts(i.t, i.stderr, stderr...)
	return i
}

func (i invocation) prints(stdout string) invocation {
	i.t.Helper()
	if i.stdout != stdout {
		i.t.Errorf("stdout is %q, want %q", i.stdout, stdout)
	}
	return i
}

// refuses checks for one line of error, before anything started.
func (i invocation) refuses(parts ...string) {
	i.t.Helper()
	if i.exits(2, parts...).prints(""); strings.Count(i.stderr, "\n") != 1 || i.config != nil {
		i.t.Errorf("want one line and no back end, got %q", i.stderr)
	}
}

func (i invocation) results() []cellar.Result {
	i.t.Helper()
	var results []cellar.Result
	for line := range strings.Lines(i.stdout) {
		var result cellar.Result
		noError(i.t, json.Unmarshal([]byte(line), &result))
		results = append(results, result)
	}
	return results
}

func noError(t *testing.T, failures ...error) {
	t.Helper()
	if err := errors.Join(failures...); err != nil {
		t.Fatal(err)
	}
}

func hasParts(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.2000q lacks %q", text, part)
		}
	}
}

func placeFile(t *testing.T, path, content string) string {
	t.Helper()
	noError(t, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600))
	return path
}

func holdsContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %.100q (%v), want %q", path, got, err, want)
	}
}

func TestVersionHelpAndCompletion(t *testing.T) {
	for args, want := range map[string]string{
		"version": "cellar ", "--version": "cellar ", "": "doctor", "run --help": "--allow-net HOST[:PORT]",
		"completion bash": "__start_cellar", "__complete run --backend n": "native",
	} {
		hasParts(t, invoke(t, &cellartest.Fake{}, "", strings.Fields(args)...).exits(0).stdout, want)
	}
}
