package cellartest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/cellar/cellar"
)

func (s *suite) testCommands(t *testing.T) {
	background := features{cellar.FeatureBackground, cellar.FeatureStdin, cellar.FeatureEnv}
	s.inSandbox(t, "background/commands are fed, followed, timed and killed", background, func(t *testing.T, sandbox *cellar.Sandbox) {
		converse(t, sandbox)
		killGroup(t, sandbox)
		wantStatus(t, await(t, start(t, sandbox, "sleep 600", cellar.WithTimeout(100*time.Millisecond))), cellar.StatusTimeout)

		last := start(t, sandbox, "sleep 600")
		must(t, sandbox.Close())
		wantStatus(t, await(t, last), cellar.StatusCancelled)
	})
	s.inSandbox(t, "background/a signal reaches the whole group", features{cellar.FeatureBackground, cellar.FeatureSignals}, signalGroup)
	s.inSandbox(t, "background/input stays open until it is closed", background, feedOpenInput)
	s.inSandbox(t, "a kernel enters its folder once, and gives JSON forms when asked", features{cellar.FeatureKernelOptions, cellar.FeatureFiles}, useKernelOptions)
	s.test(t, "background/the memory limit holds", features{cellar.FeatureState, cellar.FeatureBackground, cellar.FeatureMemoryLimit, cellar.FeatureMemoryRecovery}, func(t *testing.T) {
		sandbox := s.open(t, cellar.Spec{Limits: cellar.Limits{Memory: 128 << 20}})
		hog := start(t, sandbox, `sleep 0.6; exec python3 -c "import time; held = b'x' * (384 << 20); time.sleep(600)"`)
		wantStatus(t, await(t, hog), cellar.StatusOutOfMemory)
	})
}

// start checks too that a command outlives the context of its start.
func start(t *testing.T, sandbox *cellar.Sandbox, line string, options ...cellar.Option) *cellar.Command {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	command, err := sandbox.Start(ctx, line, options...)
	must(t, err)
	return command
}

func await(t *testing.T, command *cellar.Command) *cellar.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	result, err := command.Wait(ctx)
	must(t, err)
	return result
}

// followUntil follows a command until it has printed the end of a line, and returns what it heard.
func followUntil(t *testing.T, command *cellar.Command) (heard string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := command.Follow(ctx, func(output cellar.Output) {
		if heard += output.Text; strings.HasSuffix(heard, "\n") {
			cancel()
		}
	})
	wantError(t, "giving up on a command", err, context.Canceled)
	return heard
}

func converse(t *testing.T, sandbox *cellar.Sandbox) {
	input, feed := io.Pipe()
	defer func() { _ = feed.Close() }() // only after the end, which must not wait for it
	command := start(t, sandbox, `echo $GREETING $$; read name; echo "bye $name" >&2; exit 3`,
		cellar.WithStdin(input), cellar.WithEnv(map[string]string{"GREETING": "hello"}))
	greeting := fmt.Sprintln("hello", command.PID())
	if heard := followUntil(t, command); heard != greeting || !slices.Equal(sandbox.Commands(), []*cellar.Command{command}) {
		t.Fatalf("heard %q, want %q, with the commands %v", heard, greeting, sandbox.Commands())
	}
	_, err := io.WriteString(feed, "you\n")
	must(t, err)
	result := await(t, command)
	if result.Status != cellar.StatusError || *result.ExitCode != 3 || result.Stdout != greeting || result.Stderr != "bye you\n" || len(sandbox.Commands()) > 0 {
		t.Errorf("got %s, with the commands %v", summarize(result), sandbox.Commands())
	}
}

func killGroup(t *testing.T, sandbox *cellar.Sandbox) {
	command := start(t, sandbox, "trap '' INT TERM; sleep 600 & echo $!; wait")
	probe := fmt.Sprintf("kill -0 %d || kill -0 %s", command.PID(), followUntil(t, command))
	must(t, failure(sandbox.Shell(t.Context(), probe)))
	command.Kill()
	if result := await(t, command); result.Status != cellar.StatusCancelled || result.ExitCode == nil || *result.ExitCode != 137 {
		t.Errorf("the killed command gave %s", summarize(result))
	}
	eventually(t, "its processes to go", func() bool {
		result, err := sandbox.Shell(t.Context(), probe)
		must(t, err)
		return result.Status == cellar.StatusError
	})
}

func signalGroup(t *testing.T, sandbox *cellar.Sandbox) {
	child := `python3 -c "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); print('ready', flush=True); __import__('time').sleep(600)"`
	command := start(t, sandbox, "trap : TERM; "+child+"; exit $?")
	followUntil(t, command)
	must(t, command.Signal(t.Context(), cellar.SignalTerminate))
	if result := await(t, command); result.Status != cellar.StatusError || *result.ExitCode != 7 {
		t.Errorf("the signalled command gave %s", summarize(result))
	}
	must(t, command.Signal(t.Context(), cellar.SignalTerminate)) // it has ended
}

func feedOpenInput(t *testing.T, sandbox *cellar.Sandbox) {
	command := start(t, sandbox, "cat", cellar.WithOpenInput())
	must(t, command.Write(t.Context(), []byte("one\n")))
	followUntil(t, command)
	command.CloseInput()
	if result := await(t, command); result.Status != cellar.StatusOK || result.Stdout != "one\n" {
		t.Errorf("the fed command gave %s", summarize(result))
	}
}

func useKernelOptions(t *testing.T, sandbox *cellar.Sandbox) {
	must(t, sandbox.MakeDir(t.Context(), "/home/user/inner"))
	var forms []any
	listen := cellar.WithOutput(func(output cellar.Output) { forms = append(forms, output.Display["text/x-e2b-json"]) })
	const code = "import os; here = os.path.basename(os.getcwd()); os.chdir('/usr'); [here]"
	for _, options := range [][]cellar.Option{{cellar.WithJSONForms()}, {cellar.WithJSONForms()}, nil} {
		must(t, failure(sandbox.Run(t.Context(), code, append(options, cellar.WithKernelDir("~/inner"), listen)...)))
	}
	if want := []any{`["inner"]`, `["usr"]`, nil}; !slices.Equal(forms, want) {
		t.Errorf("got the forms %v, want %v", forms, want)
	}
}

func breakInput(t *testing.T, sandbox *cellar.Sandbox) {
	input := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(errors.New("the source broke")))
	result, err := sandbox.Shell(t.Context(), "cat >/dev/null && echo whole", cellar.WithStdin(input))
	must(t, err)
	if result.Status != cellar.StatusError || result.Stdout != "" || !strings.Contains(result.Hint, "the source broke") {
		t.Errorf("a command whose input failed gave %s", summarize(result))
	}
}

func startElsewhere(t *testing.T, sandbox *cellar.Sandbox) {
	must(t, failure(sandbox.Shell(t.Context(), "mkdir inner")))
	for dir, want := range map[string]string{"inner": "/inner\n", "/workspace/inner/": "/inner\n", "/usr": "/usr\n"} {
		result, err := sandbox.Shell(t.Context(), "pwd", cellar.WithDir(dir))
		if must(t, failure(result, err)); !strings.HasSuffix(result.Stdout, want) {
			t.Errorf("a command for %s ran in %s", dir, result.Stdout)
		}
	}
	_, err := sandbox.Shell(t.Context(), "pwd", cellar.WithDir("absent"))
	wantError(t, "a command for a missing folder", err, fs.ErrNotExist)
	must(t, failure(sandbox.Shell(t.Context(), "test -d inner")))
}
