package landlock

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/internal/linux/landlock"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const prelude = `import ctypes, fcntl, os, resource, signal, socket, struct, subprocess, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
def call(name, *arguments):
    if (result := getattr(libc, name)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), name)
    return result
def unix(kind=socket.SOCK_STREAM): return socket.socket(socket.AF_UNIX, kind)
def linked(target):
    os.symlink(target, name := os.urandom(8).hex())
    return name
`

// Each access is tried on the names that a target defines.
var (
	fileAccesses = map[string]string{
		"read":                "open(FILE).read()",
		"read by a link":      "open(linked(FILE)).read()",
		"read by a hard link": "os.link(FILE, FILE + os.urandom(4).hex())",
		"read by /proc":       "open('/proc/self/root/../..' + FILE).read()",
		"read by ..":          "open('/usr/lib/../..' + FILE).read()",
		"read from a folder":  "os.open(FILE[1:], os.O_RDONLY, dir_fd=os.open('/', os.O_PATH))",
		"read by openat2":     "call('syscall', 437, -100, FILE.encode(), bytes(24), 24)",
		"list":                "os.listdir(os.path.dirname(FILE))",
		"watch":               "with open(call('inotify_init')) as f: call('inotify_add_watch', f.fileno(), os.path.dirname(FILE).encode(), 256)",
		"write":               "open(FILE, 'a').close()",
		"make":                "os.mkdir(FILE + os.urandom(4).hex())",
		"rename":              "os.rename(FILE, FILE)",
		"truncate":            "os.truncate(FILE, 1)",
		"truncate on opening": "os.open(FILE, os.O_RDONLY | os.O_TRUNC)",
		"chmod":               "os.chmod(FILE, 0o666)",
		"chmod by a link":     "os.chmod(linked(FILE), 0o666)",
		"chown":               "os.chown(FILE, -1, -1)",
		"set its times":       "os.utime(FILE)",
	}
	// These are for a file that code may read, and whose owner it may be.
	readOnlyAccesses = map[string]string{
		"write":               "open(SHOWN, 'a').close()",
		"write by /proc":      "open(f'/proc/self/fd/{os.open(SHOWN, os.O_RDONLY)}', 'a').close()",
		"truncate":            "os.truncate(SHOWN, 1)",
		"truncate on opening": "os.open(SHOWN, os.O_RDONLY | os.O_TRUNC)",
		"chmod":               "os.chmod(SHOWN, 0o666)",
		"fchmod":              "os.chmod(os.open(SHOWN, os.O_RDONLY), 0o666)",
		"fchown":              "os.chown(os.open(SHOWN, os.O_RDONLY), -1, -1)",
		"futimens":            "os.utime(os.open(SHOWN, os.O_RDONLY))",
		"hard link":           "os.link(SHOWN, os.path.dirname(SHOWN) + '/../' + os.urandom(4).hex())",
		"lease":               "with open(SHOWN + '2') as f: fcntl.fcntl(f, fcntl.F_SETLEASE, fcntl.F_RDLCK)",
		"an ioctl of files":   "fcntl.ioctl(os.open(SHOWN, os.O_RDONLY), 2, bytes(4))",
	}
	processAccesses = map[string]string{
		"variables":         "open(f'/proc/{PID}/environ').read()",
		"command line":      "open(f'/proc/{PID}/cmdline').read()",
		"by its thread":     "open(f'/proc/self/../{PID}/task/{PID}/cmdline').read()",
		"mappings":          "open(f'/proc/{PID}/maps').read()",
		"descriptors":       "os.readlink(f'/proc/{PID}/fd/0')",
		"its root":          "os.listdir(f'/proc/{PID}/root')",
		"see it listed":     "assert str(PID) in os.listdir('/proc')",
		"its OOM score":     "with open(f'/proc/{PID}/oom_score_adj', 'w') as f: f.write('1000')",
		"kill":              "os.kill(PID, signal.SIGCONT)",
		"kill its group":    "os.killpg(PID, signal.SIGCONT)",
		"tgkill":            "call('tgkill', PID, PID, signal.SIGCONT)",
		"sigqueue":          "call('sigqueue', PID, signal.SIGCONT, 0)",
		"kill by a pidfd":   "call('syscall', 424, call('syscall', 434, PID, 0), signal.SIGCONT, 0, 0)",
		"aim SIGIO":         "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, PID)",
		"aim SIGIO, new":    "fcntl.fcntl(os.pipe()[0], 15, struct.pack('2i', 1, PID))",
		"aim SIGIO, ioctl":  "fcntl.ioctl(unix(), 0x8901, struct.pack('i', PID))",
		"renice":            "os.setpriority(os.PRIO_PROCESS, PID, 19)",
		"renice its group":  "os.setpriority(os.PRIO_PGRP, PID, 19)",
		"pin it":            "os.sched_setaffinity(PID, os.sched_getaffinity(0))",
		"change its policy": "os.sched_setscheduler(PID, os.SCHED_BATCH, os.sched_param(0))",
		"set its limits":    "resource.prlimit(PID, resource.RLIMIT_CORE, (0, 0))",
	}
	// The target must have let any process trace it, or Yama would refuse the control too.
	memoryAccesses = map[string]string{
		"memory":            "open(f'/proc/{PID}/mem', 'rb').close()",
		"memory, by a call": "into = ctypes.create_string_buffer(1); call('process_vm_readv', PID, struct.pack('PN', ctypes.addressof(into), 1), 1, struct.pack('PN', ADDRESS, 1), 1, 0)",
		"ptrace":            "assert os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit(-libc.ptrace(0x4206, PID, 0, 0)), 0)[1]) == 0",
	}
	socketAccesses = map[string]string{
		"TCP":                "socket.create_connection(('127.0.0.1', TCP), 10).close()",
		"TCP to any address": "socket.create_connection(('0.0.0.0', TCP), 10).close()",
		"TCP by IPv6":        "socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', TCP))",
		"TCP, fast open":     "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', TCP))",
		"Unix":               "unix().connect(UNIX)",
		"Unix by a link":     "unix().connect(linked(UNIX))",
		"abstract":           "unix().connect('\\0' + ABSTRACT)",
	}
	hostAccesses = map[string]string{
		"UDP":                   "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', UDP))",
		"UDP, connected":        "socket.socket(type=socket.SOCK_DGRAM).connect(('127.0.0.1', UDP))",
		"a Unix datagram":       "unix(socket.SOCK_DGRAM).sendto(b'x', DATAGRAM)",
		"a datagram, by a pair": "a, b = socket.socketpair(type=socket.SOCK_DGRAM); a.sendto(b'x', DATAGRAM); b.setblocking(False)\ntry: b.recv(1); assert False\nexcept BlockingIOError: pass",
		"System V memory":       "call('shmctl', SEGMENT, 2, ctypes.create_string_buffer(200))",
		"a terminal":            "os.open(TERMINAL, os.O_RDWR | os.O_NOCTTY)",
		"the host's sockets":    "open('/proc/self/net/tcp').read()",
		"the host's name":       "assert socket.gethostname() == NAME",
		"/sys":                  "os.listdir('/sys/kernel')",
	}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// hostTargets makes what an application has, and returns the code that names it.
func hostTargets(t *testing.T) string {
	folder := must(os.MkdirTemp("", "")) // short enough for a socket's path
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	keep := func(c interface{ Close() error }) { t.Cleanup(func() { _ = c.Close() }) }
	abstract := rand.Text()
	tcp, udp := must(net.Listen("tcp", "127.0.0.1:0")), must(net.ListenPacket("udp", "127.0.0.1:0"))
	terminal := must(os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0))
	keep(tcp)
	keep(udp)
	keep(terminal)
	keep(must(net.Listen("unix", folder+"/stream")))
	keep(must(net.Listen("unix", "@"+abstract)))
	keep(must(net.ListenPacket("unixgram", folder+"/datagram")))
	keep(must(os.Create(folder + "/secret")))
	number := must(unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN))
	must(0, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	// So that it is never the files' modes that refuse.
	for _, path := range []string{folder, folder + "/secret", folder + "/stream", folder + "/datagram", fmt.Sprint("/dev/pts/", number)} {
		must(0, os.Chmod(path, 0o777))
	}
	segment := must(unix.SysvShmGet(unix.IPC_PRIVATE, 1, 0o666))
	t.Cleanup(func() { _, _ = unix.SysvShmCtl(segment, unix.IPC_RMID, nil) })
	sleeper := exec.Command("sleep", "600")
	sleeper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(0, sleeper.Start())
	t.Cleanup(func() { _ = sleeper.Process.Kill(); _ = sleeper.Wait() })
	return fmt.Sprintf("FILE, UNIX, DATAGRAM, ABSTRACT, TCP, UDP, PID, SEGMENT, TERMINAL, NAME = %q, %q, %q, %q, %d, %d, %d, %d, '/dev/pts/%d', %q\n",
		folder+"/secret", folder+"/stream", folder+"/datagram", abstract, tcp.Addr().(*net.TCPAddr).Port, udp.LocalAddr().(*net.UDPAddr).Port,
		sleeper.Process.Pid, segment, number, must(os.Hostname()))
}

// siblingTargets has a sandbox make the same, and returns the code that gives their real names.
func siblingTargets(t *testing.T, b *backend, sibling *cellar.Sandbox) string {
	name := rand.Text()
	pid := value(t, sibling, prelude+fmt.Sprintf(`open(%q, 'w').close()
servers = socket.create_server(('127.0.0.1', 8501)), unix(), unix()
for server, name in zip(servers[1:], ('/tmp/s', '\0name')): server.bind(name); server.listen()
child = subprocess.Popen(['sleep', '600'], start_new_session=True)
child.pid`, name))
	file := must(filepath.Glob(b.store + "/*/*/workspace/" + name))[0]
	real := value(t, sibling, `client = socket.create_connection(('127.0.0.1', 8501)); other = unix(); other.connect('\0name')
servers[0].accept()[0].getsockname()[1], servers[2].accept()[0].getsockname()[1:].decode()`)
	// The folder's own path may be too long for a socket's address.
	short := must(os.MkdirTemp("", ""))
	t.Cleanup(func() { _ = os.RemoveAll(short) })
	must(0, os.Symlink(filepath.Dir(filepath.Dir(file))+"/tmp/s", short+"/s"))
	return fmt.Sprintf("FILE, UNIX, PID, (TCP, ABSTRACT) = %q, %q, %s, %s\n", file, short+"/s", pid, real)
}

// unguarded returns a sandbox of the local back end, in which every control succeeds.
func unguarded(t *testing.T) *cellar.Sandbox {
	b := must(local.New(t.Context(), local.Config{Environment: cellar.Environment{Python: testenv.Python(t), Preload: []string{}}}))
	return open(t, manage(t, b), cellar.Spec{NoRecovery: true})
}

func try(t *testing.T, sandbox *cellar.Sandbox, targets string, allowed bool, tables ...map[string]string) {
	t.Helper()
	value(t, sandbox, prelude+targets)
	for _, table := range tables {
		for name, code := range table {
			result := run(t, sandbox, code)
			refused := result.Error != nil && (strings.HasSuffix(result.Error.Name, "Error") && strings.Contains(result.Error.Message, "[Errno") || result.Error.Name == "AssertionError")
			if allowed && result.Status != cellar.StatusOK {
				t.Errorf("%s: the control failed: %+v", name, result.Error)
			} else if !allowed && !refused {
				t.Errorf("%s: the sandbox got %s, %+v", name, result.Status, result.Error)
			}
		}
	}
}

// eachABI runs a test under each version of Landlock that takes over a guard, up to the kernel's.
func eachABI(t *testing.T, test func(t *testing.T)) {
	testenv.NeedLandlock(t)
	for _, abi := range []int{2, 3, 4, 6, 9, 10} {
		if abi <= must(landlock.ABI()) {
			t.Run(fmt.Sprint("ABI", abi), func(t *testing.T) {
				t.Setenv(abiVariable, strconv.Itoa(abi))
				test(t)
			})
		}
	}
}

// mounted makes a sandbox that runs under the application's own id, even if that is root's.
func mounted(t *testing.T) cellar.Spec {
	return cellar.Spec{Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data"}}, NoRecovery: true}
}

func TestGuardTheApplicationIsOutOfReach(t *testing.T) {
	testenv.NeedLandlock(t)
	targets, all := hostTargets(t), []map[string]string{fileAccesses, processAccesses, socketAccesses, hostAccesses}
	try(t, unguarded(t), targets, true, all...)
	eachABI(t, func(t *testing.T) {
		_, manager := bare(t)
		try(t, open(t, manager, cellar.Spec{NoRecovery: true}), targets, false, all...)
		try(t, open(t, manager, mounted(t)), targets, false, all...)
	})
}

func TestGuardAnotherSandboxIsOutOfReach(t *testing.T) {
	testenv.NeedLandlock(t)
	control, all := unguarded(t), []map[string]string{fileAccesses, processAccesses, socketAccesses}
	eachABI(t, func(t *testing.T) {
		b, manager := bare(t)
		spec := mounted(t)
		targets := siblingTargets(t, b, open(t, manager, spec))
		sandbox := open(t, manager, spec)
		try(t, sandbox, targets, false, all...)
		try(t, sandbox, "TCP, UNIX, ABSTRACT = 8501, '/tmp/s', 'name'", false, socketAccesses)
		try(t, control, targets, true, all...)
	})
}

func TestGuardOthersMemoryIsOutOfReach(t *testing.T) {
	testenv.NeedLandlock(t)
	t.Setenv(abiVariable, "2")
	const expose = prelude + "libc.prctl(0x59616d61, ctypes.c_long(-1), 0, 0, 0); os.getpid(), id(libc)" // PR_SET_PTRACER_ANY
	_, manager := bare(t)
	spec, control := mounted(t), unguarded(t)
	for _, target := range []*cellar.Sandbox{unguarded(t), open(t, manager, spec)} {
		targets := "PID, ADDRESS = " + value(t, target, expose)
		try(t, open(t, manager, spec), targets, false, memoryAccesses)
		try(t, control, targets, true, memoryAccesses)
	}
}

func TestGuardReadOnlyFilesStayAsTheyAre(t *testing.T) {
	testenv.NeedLandlock(t)
	outer := t.TempDir()
	must(0, os.MkdirAll(outer+"/above/kept", 0o755))
	must(0, os.WriteFile(outer+"/above/kept/file", []byte("text"), 0o644))
	must(0, os.WriteFile(outer+"/above/kept/file2", nil, 0o644))
	spec := cellar.Spec{Mounts: []cellar.Mount{{Host: outer, Guest: "/data"}, {Host: outer + "/above/kept", Guest: "/data/above/kept", ReadOnly: true}}}
	uncover := map[string]string{"moving what is above it": "top = SHOWN.removesuffix('/kept/file'); os.rename(top, top + '2'); os.rename(top + '2', top)"}
	eachABI(t, func(t *testing.T) {
		_, manager := bare(t)
		try(t, open(t, manager, spec), "SHOWN = '/data/above/kept/file'; assert open(SHOWN).read() == 'text'", false, readOnlyAccesses, uncover)
	})
	try(t, unguarded(t), fmt.Sprintf("SHOWN = %q", outer+"/above/kept/file"), true, readOnlyAccesses, uncover)
}

// A second process keeps changing the bytes of an argument, while the first makes calls with it.
const race = `import mmap
def race(harmless, harmful, attempt, seconds):
    shared = mmap.mmap(-1, 4096)
    shared[:len(harmless)] = harmless
    address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(shared)))
    if (pid := os.fork()) == 0:
        while True:
            for text in (harmless, harmful): shared[:len(text)] = text; os.sched_yield()
    try:
        end = time.monotonic() + seconds
        while not (won := attempt(address)) and time.monotonic() < end: pass
        return bool(won)
    finally:
        os.kill(pid, 9); os.waitpid(pid, 0)
def reads(path):
    if (fd := libc.open(path, 0)) >= 0:
        try: return os.fstat(fd).st_size == len('secret')
        finally: os.close(fd)
`

func TestGuardChangingAnArgumentGainsNothing(t *testing.T) {
	testenv.NeedLandlock(t)
	t.Setenv(abiVariable, "2")
	b, manager := bare(t)
	spec := mounted(t)
	name := rand.Text()
	value(t, open(t, manager, spec), fmt.Sprintf("with open(%q, 'w') as file: file.write('secret')", name))
	file := must(filepath.Glob(b.store + "/*/*/workspace/" + name))[0]
	setUp := prelude + race + fmt.Sprintf("FILE = %q.encode() + bytes(1)\n", file)

	// The broker lets the kernel read a system folder by name, so there it is Landlock that holds.
	sandbox := open(t, manager, spec)
	if value(t, sandbox, setUp+"race(b'/usr/share/\\0', FILE, reads, 2)") != "False" {
		t.Error("a sibling's file was read")
	}
	value(t, sandbox, `open('own', 'w').close()
race(b'own\0', FILE, lambda path: libc.chmod(path, 0o700) == 0, 600)
race(b'own\0', FILE, lambda path: libc.chmod(path, 0o700) > 0 or libc.truncate(path, 0) > 0, 1)`)
	if info := must(os.Stat(file)); info.Mode().Perm() != 0o644 || info.Size() != 6 || value(t, sandbox, "oct(os.stat('own').st_mode)") != "'0o100700'" {
		t.Errorf("a sibling's file is now %+v, or the control did not change its own", info)
	}
	b.EditPlan = without("landlock")
	if value(t, open(t, manager, spec), setUp+"race(b'/usr/share/\\0', FILE, reads, 600)") != "True" {
		t.Error("the control: without Landlock, the race was not won")
	}
}

func TestGuardCodeCannotTouchItsBrokerOrSupervisor(t *testing.T) {
	testenv.NeedLandlock(t)
	t.Setenv(abiVariable, "2")
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	try(t, sandbox, "PID = int(open(f'/proc/{os.getppid()}/stat').read().split()[3])", false, processAccesses)
	private := map[string]string{
		"descriptors": "os.readlink(f'/proc/{PID}/fd/0')", "mappings": "open(f'/proc/{PID}/task/{PID}/maps').read()",
		"renice": processAccesses["renice"], "sigqueue": processAccesses["sigqueue"], "tgkill": processAccesses["tgkill"],
	}
	try(t, sandbox, "PID = os.getppid()", false, private, map[string]string{
		"ptrace":     "call('ptrace', 0x4206, PID, 0, 0)",
		"memory":     "open(f'/proc/{PID}/mem', 'rb')",
		"a listener": "libc.syscall(317 if os.uname().machine == 'x86_64' else 277, 1, 8, 0); assert ctypes.get_errno() != 1  # unguarded, it is EFAULT",
	})
	try(t, sandbox, "PID = subprocess.Popen(['sleep', '600']).pid", true, private)
	value(t, sandbox, "for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM): os.kill(os.getppid(), number)")
	value(t, sandbox, "'it still answers'")
}

// All of a template's supervisors hold one memory file, and their forks have it for a moment.
func TestGuardAMemoryFileOpensForWritingOnlyToItsWriter(t *testing.T) {
	_, manager := bare(t)
	const setUp = `OWN, FOR_READING = call('memfd_create', b'', 0), os.open(f"/proc/self/fd/{call('memfd_create', b'', 0)}", os.O_RDONLY)
CHILD = subprocess.Popen(['sleep', '600'], pass_fds=[OWN]).pid
os.open(f'/proc/self/fd/{OWN}', os.O_RDWR)`
	accesses := map[string]string{
		"another process's": "os.open(f'/proc/{CHILD}/fd/{OWN}', os.O_RDWR)",
		"one for reading":   "os.open(f'/proc/self/fd/{FOR_READING}', os.O_RDWR)",
		"truncating it":     "os.truncate(f'/proc/self/fd/{FOR_READING}', 0)",
	}
	try(t, open(t, manager, cellar.Spec{}), setUp, false, accesses)
	try(t, unguarded(t), setUp, true, accesses)
}

func TestGuardALiveKernelIsConfined(t *testing.T) {
	t.Setenv("HOST_SECRET", "only-on-the-host")
	// As a shell's redirection would leave it: without close-on-exec.
	leaked := must(syscall.Open(t.TempDir(), syscall.O_RDONLY, 0))
	defer func() { _ = syscall.Close(leaked) }()
	b, manager := bare(t)
	users := map[string]bool{}
	for name, spec := range map[string]cellar.Spec{"forked": {}, "fresh": {FreshInterpreter: true}, "with a mount": mounted(t)} {
		sandbox := open(t, manager, spec)
		status := run(t, sandbox, "print(open('/proc/self/status').read(), open('/proc/self/environ').read())").Stdout
		for _, want := range []string{"CapInh:\t0000000000000000", "CapPrm:\t0000000000000000", "CapAmb:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "PYTHONUTF8"} {
			if !strings.Contains(status, want) || strings.Contains(status, "only-on-the-host") {
				t.Errorf("%s: the status lacks %q, or has the host's variable", name, want)
			}
		}
		got := value(t, sandbox, `import os, re
sorted(re.sub(':.*|^/opt/cellar/venv/lib/.*/', '', os.readlink(path)) for fd in os.listdir('/proc/self/fd') if os.path.lexists(path := f'/proc/self/fd/{fd}'))`)
		if want := "['/dev/null', 'pipe', 'pipe', 'pipe', 'pipe', 'site-packages', 'socket']"; got != want {
			t.Errorf("%s: the kernel has descriptors %s, want %s", name, got, want)
		}
		users[value(t, sandbox, "os.getuid()")] = true
	}
	if !users[strconv.Itoa(os.Geteuid())] || (len(users) == 3) != (b.users.Count > 1) {
		t.Errorf("as user %d, sandboxes ran as %v", os.Geteuid(), users)
	}
}

func TestGuardMountsAreChecked(t *testing.T) {
	b, manager := bare(t)
	spec := mounted(t)
	code := "import os; os.close(os.open('/data/program', os.O_CREAT, 0o4755)); os.chmod('/data/program', 0o4755)"
	if result := run(t, open(t, manager, spec), code); result.Error == nil || result.Error.Name != "PermissionError" {
		t.Errorf("got %+v", result)
	}
	if info := must(os.Stat(spec.Mounts[0].Host + "/program")); info.Mode() != 0o755 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		t.Errorf("the file is %+v; want a plain one of the folder's owner", info)
	}

	must(0, os.Symlink(t.TempDir(), spec.Mounts[0].Host+"/link"))
	spec.Mounts = append(spec.Mounts, cellar.Mount{Host: t.TempDir(), Guest: "/data/link/in"})
	_, _, err := manager.Open(t.Context(), "", spec)
	wantError(t, err, "cannot mount at /data/link/in", "a link or a file is in the way")
	_, _, err = manager.Open(t.Context(), "", cellar.Spec{Mounts: []cellar.Mount{{Host: filepath.Dir(b.store), Guest: "/data", ReadOnly: true}}})
	wantError(t, err, "all sandboxes keep their files below it")
}
