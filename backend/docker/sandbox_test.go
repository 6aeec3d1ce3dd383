package docker

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
	guestclient "github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/python/prefix"
	"github.com/cellar/cellar/internal/spares"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func defaultRequest() cellar.Request {
	return cellar.Request{Spec: cellar.Spec{Limits: cellar.DefaultLimits()}}
}

// TestMain doubles as a host that makes a sandbox, keeps it busy, and waits to be killed.
func TestMain(m *testing.M) {
	host, runtime, doomed := strings.Cut(os.Getenv("CELLAR_TEST_DOOMED_HOST"), " ")
	if !doomed {
		os.Exit(m.Run())
	}
	ctx := context.Background()
	b, err := New(ctx, Config{Host: host, Runtime: runtime, Environment: cellar.Environment{Image: testenv.BareImage}, Spares: -1})
	if err != nil {
		panic(err)
	}
	instance, err := b.Create(ctx, defaultRequest())
	if err != nil {
		panic(err)
	}
	_, err = instance.Execute(ctx, cellar.Execution{
		Kernel: "default", Code: "import subprocess, time\nsubprocess.Popen(['sleep', '600'])\nprint(end='.')\ntime.sleep(600)",
		Output: func(cellar.Output) { fmt.Println(instance.(*sandbox).name) },
	})
	panic(err)
}

func gone(t *testing.T, b *backend, name string) bool {
	_, err := b.engine.ContainerInspect(t.Context(), name, client.ContainerInspectOptions{})
	return errdefs.IsNotFound(err)
}

func forEachTarget(t *testing.T, test func(*testing.T, Config)) {
	for name, target := range targets {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, target.config(t, testenv.BareImage))
		})
	}
}

func TestContainerGoesWithAKilledHost(t *testing.T) {
	forEachTarget(t, func(t *testing.T, config Config) {
		b := open(t, config)
		manage(t, b)
		host := exec.CommandContext(t.Context(), os.Args[0])
		host.Env, host.Stderr = append(os.Environ(), "CELLAR_TEST_DOOMED_HOST="+config.Host+" "+config.Runtime), os.Stderr
		stdout, err := host.StdoutPipe()
		must(t, err)
		must(t, host.Start())
		line, err := bufio.NewReader(stdout).ReadString('\n')
		must(t, err)
		name := strings.TrimSpace(line)
		if gone(t, b, name) {
			t.Fatalf("%s is missing while its host lives", name)
		}
		must(t, host.Process.Kill())
		_ = host.Wait()
		eventually(t, "the container to go", func() bool { return gone(t, b, name) })
	})
}

const probe = `import os, resource, socket
def works(action):
    try:
        action()
    except OSError:
        return False
    return True
status = dict(line.split(':', 1) for line in open('/proc/self/status'))
print(dict(root=os.getuid() == 0, capabilities=int(status['CapBnd'], 16) != 0,
    system_writable=not os.statvfs('/').f_flag & os.ST_RDONLY,
    supervisor_open=works(lambda: os.readlink('/proc/1/fd/0'))), end='')`

func TestConfinement(t *testing.T) {
	config := targets["runc"].config(t, testenv.BareImage)
	b := open(t, config)
	manage(t, b)
	shape, err := spares.ShapeOf(defaultRequest().Spec, b.environments)
	must(t, err)
	look := func(p plan) string {
		s, err := b.start(t.Context(), p)
		must(t, err)
		defer func() { _ = s.Close(t.Context()) }()
		must(t, s.Configure(t.Context(), defaultRequest().Spec, guestclient.Options{}))
		output, err := prefix.Run(t.Context(), s, probe, io.Discard)
		must(t, err)
		return output
	}
	p := b.sandboxPlan(b.environments[""], shape)
	if got := look(p); strings.Count(got, "False") != 4 {
		t.Errorf("confined: %s", got)
	}
	p.config.User, p.host.CapDrop, p.host.CapAdd, p.host.ReadonlyRootfs = "0", nil, []string{"SYS_PTRACE"}, false
	if got := look(p); strings.Count(got, "True") != 4 {
		t.Errorf("with the guards off: %s", got)
	}
}

func TestEveryEngineAppliesThePlan(t *testing.T) {
	forEachTarget(t, func(t *testing.T, config Config) {
		manager := manage(t, open(t, config))
		sandbox, _, err := manager.Open(t.Context(), "", cellar.Spec{})
		must(t, err)
		result, err := sandbox.Run(t.Context(), `import ctypes, os, resource, socket
def can_limit(pid):
    try:
        return bool(resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)))
    except PermissionError:
        return False
bounding = int(open('/proc/self/status').read().split('CapBnd:')[1].split()[0], 16)
no_new_privileges = ctypes.CDLL(None).prctl(39, 0, 0, 0, 0)
others = [name for _, name in socket.if_nameindex() if name != 'lo']
os.getuid(), os.getppid(), bounding, no_new_privileges, others, can_limit(1), can_limit(os.getpid()), os.uname().release == '4.4.0'`)
		must(t, err)
		if want := "(1000, 1, 0, 1, [], False, True, " + map[string]string{"": "False", "runsc": "True"}[config.Runtime] + ")"; result.Text != want {
			t.Errorf("got %s (%+v), want %s", result.Text, result.Error, want)
		}

		// An engine watches its input for the keys that detach a terminal.
		for _, keys := range []string{"\x10", "\x10\x11", strings.Repeat("\x10\x11", 200_000)} {
			must(t, sandbox.WriteFile(t.Context(), "keys", strings.NewReader(keys)))
			file, err := sandbox.ReadFile(t.Context(), "keys")
			must(t, err)
			got, err := io.ReadAll(file)
			if must(t, errors.Join(err, file.Close())); !bytes.Equal(got, []byte(keys)) {
				t.Errorf("%d bytes went in, and %d others came back", len(keys), len(got))
			}
		}
	})
}

func TestFillingEveryFolderStaysUnderTheMemoryCap(t *testing.T) {
	manager := manage(t, open(t, targets["runc"].config(t, testenv.BareImage)))
	sandbox, _, err := manager.Open(t.Context(), "", cellar.Spec{Limits: cellar.Limits{Memory: 64 << 20, Disk: 128 << 20}})
	must(t, err)
	result, err := sandbox.Run(t.Context(), `import os
for folder in "/workspace", "/tmp", "/home/user", "/dev/shm", "/opt/cellar":
    os.posix_fallocate(os.open(folder + "/full", os.O_CREAT | os.O_WRONLY), 0, 120 << 20)`)
	if err != nil || result.Status != cellar.StatusOK {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestSpares(t *testing.T) {
	config := targets["runc"].config(t, testenv.BareImage)
	observer := open(t, config)
	manage(t, observer)
	config.Spares = 2
	b := open(t, config)
	must(t, b.Warm(t.Context(), defaultRequest()))
	warmed := time.Now()
	instance, err := b.Create(t.Context(), defaultRequest())
	must(t, err)
	name := instance.(*sandbox).name
	found, err := b.engine.ContainerInspect(t.Context(), name, client.ContainerInspectOptions{})
	must(t, err)
	if created, err := time.Parse(time.RFC3339Nano, found.Container.Created); err != nil || created.After(warmed) {
		t.Errorf("the sandbox was not a spare: it was made at %v (%v)", created, err)
	}

	must(t, observer.engine.remove(name))
	eventually(t, "the loss to be seen", func() bool { return errors.Is(instance.Err(), cellar.ErrLost) })
	must(t, instance.Close(t.Context()))
	must(t, b.Close())
	if _, err := b.Create(t.Context(), defaultRequest()); !errors.Is(err, cellar.ErrClosed) {
		t.Errorf("a closed back end gave %v", err)
	}
}

func TestSweep(t *testing.T) {
	b := open(t, targets["runc"].config(t, testenv.BareImage))
	manage(t, b)
	const ours, theirs = "cellar-abandoned", "made-from-our-image"
	for _, name := range []string{ours, theirs} {
		_, err := b.engine.ContainerCreate(t.Context(), client.ContainerCreateOptions{
			Name: name, Config: &container.Config{Image: testenv.BareImage, Labels: map[string]string{label: ours}, NetworkDisabled: true},
		})
		must(t, err)
		defer func() { must(t, b.engine.remove(name)) }()
	}
	later := *b.engine
	later.info.SystemTime = time.Now().Add(time.Minute).Format(time.RFC3339Nano)
	if later.sweep(label+"="+ours, &b.log); gone(t, b, ours) {
		t.Error("a container that may be about to start was removed")
	}
	later.info.SystemTime = time.Now().Add(abandonedAfter + time.Minute).Format(time.RFC3339Nano)
	if later.sweep(label+"="+ours, &b.log); !gone(t, b, ours) || gone(t, b, theirs) {
		t.Errorf("ours is gone: %v; theirs is gone: %v", gone(t, b, ours), gone(t, b, theirs))
	}
}
