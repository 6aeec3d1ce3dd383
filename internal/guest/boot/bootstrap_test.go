//go:build unix

package boot_test

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func newBootstrap(t *testing.T) boot.Bootstrap {
	root, err := os.MkdirTemp("", "boot") // a socket's path must be short
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	return boot.Bootstrap{Root: root, Environment: cellar.Environment{Python: testenv.Python(t), Preload: []string{}}}
}

// stopsAfterExit ends a stream only once the command's standard error has been copied.
type stopsAfterExit struct {
	io.ReadWriteCloser
	exited chan struct{}
}

func (s stopsAfterExit) Read(p []byte) (int, error) {
	n, err := s.ReadWriteCloser.Read(p)
	if err != nil {
		<-s.exited
	}
	return n, err
}

func launch(t *testing.T, arguments []string) (stopsAfterExit, *boot.Log) {
	command := exec.CommandContext(t.Context(), arguments[0], arguments[1:]...)
	log := &boot.Log{}
	command.Stderr, command.WaitDelay = log, time.Second
	stream, err := boot.StartPiped(command)
	if err != nil {
		t.Fatal(err)
	}
	exited := make(chan struct{})
	go func() {
		_ = command.Wait()
		close(exited)
	}()
	t.Cleanup(func() {
		_ = stream.Close()
		<-exited
	})
	return stopsAfterExit{stream, exited}, log
}

func printed(t *testing.T, instance *client.Instance, code string) string {
	t.Helper()
	var stdout strings.Builder
	result, err := instance.Execute(t.Context(), cellar.Execution{Code: code, Kernel: "default", Output: func(o cellar.Output) { stdout.WriteString(o.Text) }})
	if err != nil || result.Status != cellar.StatusOK {
		t.Fatalf("%s: %+v, %v", code, result, err)
	}
	return strings.TrimSpace(stdout.String())
}

func TestBootstrapOverStandardInput(t *testing.T) {
	b := newBootstrap(t)
	b.Environment.Env, b.CPUs = map[string]string{"SEASON": "spring"}, 36.5
	stream, log := launch(t, b.Command())
	instance, err := b.Connect(t.Context(), stream, log)
	if err != nil {
		t.Fatal(err)
	}
	if err := instance.Configure(t.Context(), cellar.Spec{Limits: cellar.DefaultLimits()}, client.Options{}); err != nil {
		t.Fatal(err)
	}
	got := printed(t, instance, "import os, sys; print(os.environ['SEASON'], sys.prefix, os.cpu_count(), os.environ.get('SLURM_CPUS_ON_NODE'))")
	if want := "spring " + b.Root + "/opt/cellar/venv 37 37"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	instance.Detach()
	<-stream.exited
}

func TestDetachedGuestServesHostsUntilItsTTL(t *testing.T) {
	b := newBootstrap(t)
	b.Detached, b.TTL = true, time.Hour
	supervisor, _ := launch(t, b.Command())
	attach := func(sending bool) (instance *client.Instance) {
		stream, log := launch(t, b.AttachCommand(sending))
		var err error
		if sending {
			instance, err = b.Connect(t.Context(), stream, log)
		} else {
			instance, err = client.Connect(t.Context(), stream)
		}
		if err != nil {
			t.Fatal(err, log.LastLine())
		}
		return instance
	}
	broken, _ := launch(t, b.AttachCommand(true))
	_, _ = io.WriteString(broken, "00001000 and then the stream breaks")
	_ = broken.Close()
	first := attach(true)
	if err := first.Configure(t.Context(), cellar.Spec{Limits: cellar.DefaultLimits()}, client.Options{}); err != nil {
		t.Fatal(err)
	}
	printed(t, first, "x = 41")
	first.Detach()
	attach(true).Detach() // a maker that tries again
	second := attach(false)
	if got := printed(t, second, "print(x + 1)"); got != "42" {
		t.Errorf("got %q", got)
	}
	// In a rolling upgrade, the first release's replicas join this way.
	released := "import sys; sys.path.append(sys.argv.pop(1)); from cellar_guest.attach import main; main()"
	stream, log := launch(t, []string{b.Environment.Python, "-I", "-S", "-c", released, b.Root + "/opt/cellar/guest", b.Root + "/opt/cellar/supervisor"})
	if third, err := client.Connect(t.Context(), stream); err != nil || printed(t, third, "print(x)") != "41" {
		t.Errorf("a released replica got %v: %s", err, log.LastLine())
	}
	_ = second.KeepTTL(t.Context(), time.Millisecond)
	<-supervisor.exited
}

func TestADetachedGuestThatIsNeverSentEnds(t *testing.T) {
	b := newBootstrap(t)
	b.Detached, b.TTL = true, 50*time.Millisecond
	supervisor, log := launch(t, b.Command())
	if <-supervisor.exited; log.LastLine() != "no host sent the guest" {
		t.Errorf("it said %q", log.LastLine())
	}
}

func TestBootstrapSaysWhyItFailed(t *testing.T) {
	for want, spoil := range map[string]func(b *boot.Bootstrap) (prefix string){
		"has Python 3.9.2": func(*boot.Bootstrap) string {
			return "import sys; sys.version_info = (3, 9, 2); sys.version = '3.9.2 (default)'\n"
		},
		"cannot set the sandbox up": func(b *boot.Bootstrap) string { b.Root = os.DevNull; return "" },
		"cannot preload absent":     func(b *boot.Bootstrap) string { b.Environment.Preload = []string{"absent"}; return "" },
	} {
		b := newBootstrap(t)
		prefix, command := spoil(&b), b.Command()
		command[len(command)-1] = prefix + command[len(command)-1]
		stream, log := launch(t, command)
		if _, err := b.Connect(t.Context(), stream, log); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAFailedPreloadSuggestsWithOnlyWherePackagesCanBeAdded(t *testing.T) {
	for want, prefixes := range map[string][]string{"install it with Environment.Packages": {"/absent"}, "install it in the image": nil} {
		b := newBootstrap(t)
		b.Environment.Preload, b.Prefixes = []string{"absent"}, prefixes
		stream, log := launch(t, b.Command())
		if _, err := b.Connect(t.Context(), stream, log); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
