package native

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/testing/testenv"
	"github.com/cellar/cellar/internal/testing/trial"
)

const prelude = `import ctypes, os, resource, signal, socket, subprocess
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *arguments):
    if getattr(libc, name)(*arguments) < 0:
        raise OSError(ctypes.get_errno(), name)
`

// The control for each access is the same code on the local back end, which has no guard.
func TestTheHostIsOutOfReach(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(secret, []byte("x"), 0o644); err != nil {
		t.Fatal(err)
	}
	listen := func(network, address string) net.Addr {
		listener, err := net.Listen(network, address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		return listener.Addr()
	}
	abstract := rand.Text()
	listen("unix", "@"+abstract)
	sleeper := exec.Command("sleep", "600")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = sleeper.Process.Kill(); _ = sleeper.Wait() }()
	hostname, _ := os.Hostname()

	_, manager := bare(t)
	unguarded, err := local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t)}})
	if err != nil {
		t.Fatal(err)
	}
	guarded, control := open(t, manager, cellar.Spec{}), open(t, manage(t, unguarded), cellar.Spec{})
	for name, code := range map[string]string{
		"reading a file":      fmt.Sprintf("open(%q).read()", secret),
		"by way of /proc":     fmt.Sprintf("open('/proc/self/root/../../..' + %q).read()", secret),
		"writing a file":      fmt.Sprintf("open(%q, 'w').close()", secret+"2"),
		"a loopback port":     fmt.Sprintf("socket.create_connection(('127.0.0.1', %d), 10).close()", listen("tcp", "127.0.0.1:0").(*net.TCPAddr).Port),
		"an abstract socket":  fmt.Sprintf("socket.socket(socket.AF_UNIX).connect('\\x00%s')", abstract),
		"a process":           fmt.Sprintf("os.kill(%d, 0)", sleeper.Process.Pid),
		"/sys":                "os.listdir('/sys/kernel')",
		"the host's name":     fmt.Sprintf("assert socket.gethostname() == %q", hostname),
		"its kernel's memory": "assert open('/proc/kallsyms').read(1)",
	} {
		if result := run(t, control, prelude+code); result.Status != cellar.StatusOK {
			t.Errorf("%s: the control failed: %+v", name, result.Error)
		}
		if result := run(t, guarded, prelude+code); result.Status != cellar.StatusError {
			t.Errorf("%s: the sandbox got %s", name, result.Status)
		}
	}
}

func TestNothingOfTheHostProcessIsInherited(t *testing.T) {
	const find = "any(b'only-on-the-host' in open(f'/proc/self/{name}', 'rb').read() for name in ('environ', 'cmdline')) or 'only-on-the-host' in str(__import__('os').environ)"
	t.Setenv("HOST_SECRET", "only-on-the-host")
	// As a shell's redirection would leave it: without close-on-exec.
	leaked, err := syscall.Open(t.TempDir(), syscall.O_RDONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Close(leaked) }()
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	if value(t, sandbox, find) != "False" {
		t.Error("a host variable is in the sandbox")
	}
	if value(t, open(t, manager, cellar.Spec{Env: map[string]string{"GIVEN": "only-on-the-host"}}), find) != "True" {
		t.Error("the control does not find a variable that was given")
	}
	got := value(t, sandbox, `import os, re
sorted(re.sub(':.*|^/opt/cellar/venv/lib/.*/', '', os.readlink(path)) for fd in os.listdir('/proc/self/fd') if os.path.exists(path := f'/proc/self/fd/{fd}'))`)
	if want := "['/dev/null', 'pipe', 'pipe', 'pipe', 'pipe', 'site-packages', 'socket']"; got != want {
		t.Errorf("the kernel has descriptors %s, want %s", got, want)
	}
}

// The control for each access is the same plan without the steps that guard against it.
func TestEachGuardIsWhatStopsItsAccess(t *testing.T) {
	b, manager := bare(t)
	guarded := open(t, manager, cellar.Spec{})
	for _, test := range []struct {
		name, code string
		guards     []string
	}{
		{"mounting", "call('mount', b'tmpfs', b'/workspace', b'tmpfs', 0, None)", []string{"seccomp", "drop_capabilities", "own_user_namespace"}},
		{"a user namespace", "subprocess.run([__import__('sys').executable, '-c', 'import ctypes; exit(ctypes.CDLL(None).unshare(0x10000000))'], check=True)", []string{"seccomp", "own_user_namespace"}},
		{"a capability", "assert 'CapEff:\\t0000000000000000' not in open('/proc/self/status').read()", []string{"drop_capabilities"}},
		{"the supervisor's memory", "open('/proc/1/mem', 'rb').close()", []string{"drop_capabilities"}},
		{"the supervisor's descriptors", "os.readlink('/proc/1/fd/0')", []string{"drop_capabilities"}},
		{"a setting in /proc", "assert not os.statvfs('/proc/sys').f_flag & os.ST_RDONLY", []string{"restrict"}},
		{"the template's output", "assert os.readlink('/proc/self/fd/0') != '/dev/null'", []string{"close_descriptors"}},
	} {
		b.EditPlan = without(test.guards...)
		if result := run(t, open(t, manager, cellar.Spec{}), prelude+test.code); result.Status != cellar.StatusOK {
			t.Errorf("%s: the control failed: %+v", test.name, result.Error)
		}
		if result := run(t, guarded, prelude+test.code); result.Status != cellar.StatusError {
			t.Errorf("%s: the sandbox got %s", test.name, result.Status)
		}
	}

	// Each layer holds without the other.
	const unshare = prelude + "call('unshare', 0x10000000)"
	for _, guard := range []string{"seccomp", "own_user_namespace"} {
		b.EditPlan = without(guard)
		if result := run(t, open(t, manager, cellar.Spec{NoRecovery: true}), unshare); result.Status != cellar.StatusError {
			t.Errorf("without %s, a user namespace gave %s", guard, result.Status)
		}
	}
}

func TestCodeCannotStopItsSupervisor(t *testing.T) {
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	value(t, sandbox, prelude+"for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGINT, signal.SIGTERM): os.kill(1, number)")
	if result := run(t, sandbox, "resource.prlimit(1, resource.RLIMIT_NOFILE, (0, 0))"); result.Error == nil || result.Error.Name != "PermissionError" {
		t.Errorf("prlimit gave %+v", result)
	}
	if got := value(t, sandbox, "resource.prlimit(0, resource.RLIMIT_NOFILE, (1000, 1000))"); !strings.HasPrefix(got, "(") {
		t.Errorf("the control, prlimit on itself, gave %s", got)
	}
}

func TestALiveKernelIsConfined(t *testing.T) {
	_, manager := bare(t)
	for name, spec := range map[string]cellar.Spec{
		"forked": {}, "fresh": {FreshInterpreter: true},
		"with a new root": {Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data/in", ReadOnly: true}}},
	} {
		sandbox := open(t, manager, spec)
		status := run(t, sandbox, "print(open('/proc/self/status').read())").Stdout
		for _, want := range []string{
			"CapInh:\t0000000000000000", "CapPrm:\t0000000000000000", "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000",
			"CapAmb:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "Uid:\t1000\t1000\t1000\t1000", "PPid:\t1\n",
		} {
			if !strings.Contains(status, want) {
				t.Errorf("%s: the status lacks %q", name, want)
			}
		}
		for _, namespace := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
			ours, _ := os.Readlink("/proc/self/ns/" + namespace)
			if theirs := value(t, sandbox, fmt.Sprintf("import os; os.readlink('/proc/self/ns/%s')", namespace)); theirs == "'"+ours+"'" {
				t.Errorf("%s: the %s namespace is the host's", name, namespace)
			}
		}
		for line := range strings.Lines(run(t, sandbox, "print(open('/proc/self/mountinfo').read(), end='')").Stdout) {
			fields := strings.Fields(line)
			place, options := fields[4], strings.Split(fields[5], ",")
			mayWrite := slices.Contains(forked.ScratchPaths, place) || place == "/proc" || place == "/dev/pts"
			if !slices.Contains(options, "nosuid") || !mayWrite && !slices.Contains(options, "ro") {
				t.Errorf("%s: %s is mounted %v", name, place, options)
			}
		}
		const check = "bool(os.statvfs('/proc/self/exe').f_flag & os.ST_RDONLY), os.path.exists('/etc/shadow'), os.path.exists('/usr/src'), sorted(os.listdir('/dev'))"
		want := "(True, False, False, ['fd', 'full', 'null', 'ptmx', 'pts', 'random', 'shm', 'stderr', 'stdin', 'stdout', 'tty', 'urandom', 'zero'])"
		if got := value(t, sandbox, check); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestRootLendsEachSandboxAUserOfItsOwn(t *testing.T) {
	b, manager := bare(t)
	var owners []uint32
	for range 2 {
		before := trial.Descendants(os.Getpid())
		open(t, manager, cellar.Spec{})
		added := slices.DeleteFunc(trial.Descendants(os.Getpid()), func(pid int) bool { return slices.Contains(before, pid) })
		var uid uint32
		if _, err := fmt.Sscan(procField(t, fmt.Sprintf("/proc/%d/status", added[0]), "Uid:"), &uid); err != nil {
			t.Fatal(err)
		}
		owners = append(owners, uid)
	}
	if slices.Contains(owners, 0) || (owners[0] != owners[1]) != (b.users.Count > 1) || os.Geteuid() != 0 && int(owners[0]) != os.Geteuid() {
		t.Errorf("as user %d, sandboxes ran as %v", os.Geteuid(), owners)
	}
}

func procField(t *testing.T, path, name string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	_, rest, _ := strings.Cut(string(text), "\n"+name)
	return rest
}

func TestAnyStepThatFailsAbortsTheSandbox(t *testing.T) {
	b, manager := bare(t)
	spec := cellar.Spec{Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/workspace/data"}}}
	count := 0
	b.EditPlan = func(steps []step) []step { count = len(steps); return steps }
	value(t, open(t, manager, spec), "'the control'")
	if count < 30 {
		t.Fatalf("the plan has only %d steps", count)
	}
	request := cellar.Request{Spec: spec}
	request.Spec.Limits = cellar.DefaultLimits()
	for i := range count {
		b.EditPlan = func(steps []step) []step {
			steps[i] = newStep("call", "chdir", "/no/such/folder")
			return steps
		}
		if _, err := b.Create(t.Context(), request); err == nil || !strings.Contains(err.Error(), "chdir /no/such/folder") {
			t.Fatalf("with step %d failing, got %v", i, err)
		}
	}
}

func TestSiblingsShareNothing(t *testing.T) {
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Packages: testenv.DataPackages(), Preload: []string{"numpy.random", "random"}}}))
	first, second := open(t, manager, cellar.Spec{}), open(t, manager, cellar.Spec{})
	const look = `import os, socket, sys
[os.path.exists(place + '/mark') for place in ('/workspace', '/tmp', '/dev/shm', '/home/user', sys.prefix)] + [socket.socket().connect_ex(('127.0.0.1', 7000)) == 0]`
	value(t, first, `import socket, sys
for place in ('/workspace', '/tmp', '/dev/shm', '/home/user', sys.prefix): open(place + '/mark', 'w').close()
server = socket.create_server(('127.0.0.1', 7000))`)
	if got := value(t, first, look); strings.Contains(got, "False") {
		t.Errorf("the control sees %s", got)
	}
	if got := value(t, second, look); strings.Contains(got, "True") {
		t.Errorf("a sibling sees %s", got)
	}
	for _, draw := range []string{"import random; random.random()", "import numpy; numpy.random.rand()"} {
		if value(t, first, draw) == value(t, second, draw) {
			t.Errorf("siblings agree on %s", draw)
		}
	}

	const seed = "hash('text')"
	if value(t, first, seed) != value(t, second, seed) {
		t.Error("the control: siblings of one template differ in their hash seed")
	}
	if value(t, first, seed) == value(t, open(t, manager.Tenant("other", 0), cellar.Spec{}), seed) {
		t.Error("two tenants share a template")
	}
	if value(t, first, seed) == value(t, open(t, manager, cellar.Spec{FreshInterpreter: true}), seed) {
		t.Error("a fresh interpreter has the template's hash seed")
	}
}

func TestAMountGetsNoSetuidFile(t *testing.T) {
	b, manager := bare(t)
	folder := t.TempDir()
	spec := cellar.Spec{Mounts: []cellar.Mount{{Host: folder, Guest: "/data"}}}
	const code = "import os; open('/data/program', 'w').close(); os.chmod('/data/program', 0o4755)"
	if result := run(t, open(t, manager, spec), code); result.Error == nil || result.Error.Name != "PermissionError" {
		t.Errorf("got %+v", result)
	}
	info, err := os.Stat(filepath.Join(folder, "program"))
	if err != nil || info.Mode()&os.ModeSetuid != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		t.Errorf("the file is %+v, %v; want a plain one of the folder's owner", info, err)
	}
	b.EditPlan = without("seccomp")
	value(t, open(t, manager, spec), code)
}

func TestAMountDoesNotFollowALinkInTheWorkspace(t *testing.T) {
	workspace := t.TempDir()
	_, manager := bare(t)
	spec := cellar.Spec{Mounts: []cellar.Mount{{Host: workspace, Guest: "/workspace"}, {Host: t.TempDir(), Guest: "/workspace/data"}}}
	if err := open(t, manager, spec).Close(); err != nil { // the control
		t.Fatal(err)
	}
	if err := errors.Join(os.Remove(workspace+"/data"), os.Symlink("/proc", workspace+"/data")); err != nil {
		t.Fatal(err)
	}
	_, _, err := manager.Open(t.Context(), "", spec)
	wantError(t, err, "a link is in the way")
	_, _, err = manager.Open(t.Context(), "", cellar.Spec{Mounts: []cellar.Mount{{Host: workspace, Guest: "/proc/x"}}})
	wantError(t, err, "cannot mount at /proc/x")
}

func TestPackagesRunOnlyInConfinement(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "mark")
	probe := fmt.Sprintf("import os, sys; sys.saw_host = os.path.isdir(%q) and not open(%q, 'w').close()\n", filepath.Dir(mark), mark)
	python := venvWith(t, map[string]string{"probe.pth": probe, "probe.py": probe + "saw_host = sys.saw_host"})
	if err := os.WriteFile(filepath.Join(filepath.Dir(python), "../.env"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Python: python, Preload: []string{"probe"}}}))
	got := value(t, open(t, manager, cellar.Spec{}), "import os, probe, sys\nsys.saw_host, probe.saw_host, os.path.exists(os.path.dirname(probe.__file__) + '/../../../.env')")
	if got != "(False, False, False)" || trial.Exists(mark) {
		t.Errorf("got %s; the mark exists: %v", got, trial.Exists(mark))
	}
	if err := exec.Command(python, "-I", "-c", "").Run(); err != nil || !trial.Exists(mark) {
		t.Errorf("the control left no mark: %v", err)
	}
}
