package landlock

import (
	"os"
	"runtime"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/trial"
)

// Each of these is something that the broker does in Linux's place.
func TestTheBrokerBehavesAsLinuxDoes(t *testing.T) {
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	value(t, sandbox, prelude+"def sh(line): return subprocess.run(['bash', '-ec', line], capture_output=True, text=True, check=True).stdout.split()")
	for code, want := range map[string]string{
		`sh('cd /tmp; pwd -P; cd ../home/user/..; pwd -P')`:                                                                                                                   "['/tmp', '/home']",
		`sh('echo a > /tmp/f; ln -s /tmp/f ~/l; mv ~/l /dev/shm; cat /dev/shm/l; realpath /dev/shm/l')`:                                                                       "['a', '/tmp/f']",
		`sh('printf "#!/bin/sh -e\necho \\$0 \\$1" > /tmp/s; chmod +x /tmp/s; /tmp/s x; cp /bin/echo .; ./echo y')`:                                                           "['/tmp/s', 'x', 'y']",
		`sh('mkfifo p; echo through > p & cat p; cat <(echo piped); echo out > /dev/stdout')`:                                                                                 "['through', 'piped', 'out']",
		`sh('umask 027; touch m; mkdir d; stat -c %a m d; id -un; uname -n')`:                                                                                                 "['640', '750', 'user', 'sandbox']",
		`sh('for i in $(seq 50); do (true) & done; wait; find /opt/cellar -name pyvenv.cfg')`:                                                                                 "['/opt/cellar/venv/pyvenv.cfg']",
		`import sysconfig; sys.prefix, sys.executable, sysconfig.get_path('scripts'), 'TMPDIR' in os.environ`:                                                                 "('/opt/cellar/venv', '/opt/cellar/venv/bin/python', '/opt/cellar/venv/bin', False)",
		`[(libc.fchmodat(-100, name.encode(), 0o700, 0x100), ctypes.get_errno()) for name in [linked('.')]]`:                                                                  "[(-1, 95)]",
		`libc.getifaddrs(ctypes.byref(ctypes.c_void_p())), ctypes.get_errno()`:                                                                                                "(-1, 95)",
		`libc.prlimit(-1, 0, None, None), ctypes.get_errno()`:                                                                                                                 "(-1, 3)",
		`m, s = os.openpty(); os.write(os.open(os.ttyname(s), os.O_WRONLY), b'!'); os.read(m, 1)`:                                                                             "b'!'",
		`a, b = socket.socketpair(type=socket.SOCK_DGRAM); a.send(b'1'); a.send(b'2'); b.recv(9)`:                                                                             "b'1'",
		`import mmap; f = open('/tmp/m', 'w+b'); f.truncate(9); m = mmap.mmap(f.fileno(), 9); ' /tmp/m\n' in open('/proc/self/maps').read()`:                                  "True",
		`s = socket.create_server(('', 8000)); c = socket.create_connection(('localhost', 8000)); s.getsockname(), c.getpeername()`:                                           "(('0.0.0.0', 8000), ('127.0.0.1', 8000))",
		`socket.create_server(('', 9000)).close(); socket.create_server(('', 9000)).close(); socket.socket().connect_ex(('127.0.0.1', 9000))`:                                 "111",
		`v, w, x = (call('inotify_init') for _ in range(3)); os.mkdir('/tmp/w'); call('inotify_add_watch', w, b'/tmp/w', 256); os.mkdir('/tmp/w/new'); os.read(w, 99)[16:19]`: "b'new'",
	} {
		if result := run(t, sandbox, code); result.Text != want {
			t.Errorf("%s\ngave %s, %+v; want %s", code, result.Text, result.Error, want)
		}
	}
}

func TestAClosedListenerResetsItsWaitingClients(t *testing.T) {
	_, manager := bare(t)
	result := run(t, open(t, manager, cellar.Spec{}), `import socket
server = socket.create_server(('127.0.0.1', 8000)); client = socket.create_connection(('127.0.0.1', 8000), 20)
server.close(); client.recv(1)`)
	if result.Error == nil || result.Error.Name != "ConnectionResetError" {
		t.Errorf("got %+v", result.Error)
	}
}

func TestTheDeepestFolderCanBeRemoved(t *testing.T) {
	_, manager := bare(t)
	value(t, open(t, manager, cellar.Spec{}), `import contextlib, os, subprocess
with contextlib.suppress(OSError):
    while True: os.mkdir('a' * 200); os.chdir('a' * 200)
os.chdir('/workspace'); subprocess.run('sleep 0.3; touch x && rm -r a*', shell=True, check=True)`)
}

func TestFilesWithoutANameComeBack(t *testing.T) {
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	value(t, sandbox, prelude+`import tempfile
os.chdir('/tmp')
files = [open(call('memfd_create', b'', 0), 'r+b', 0), tempfile.TemporaryFile(buffering=0)]`)
	must(0, sandbox.Checkpoint(t.Context()))
	run(t, sandbox, "os.abort()")
	const use = "[file.write(b'!') for file in files], os.getcwd()"
	if got := value(t, sandbox, use); got != "([1, 1], '/tmp')" {
		t.Errorf("after a crash: %s", got)
	}
	must(0, sandbox.Rollback(t.Context(), must(sandbox.Snapshot(t.Context(), "")).ID))
	if got := value(t, sandbox, use); got != "([1, 1], '/tmp')" {
		t.Errorf("after a rollback: %s", got)
	}
}

// Without an image of the process there would be no thread after the crash, and no generator in the fork.
func TestAKernelWithAnEventLoopIsCopiedWhole(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("processes cannot be captured here")
	}
	_, manager := bare(t)
	sandbox := open(t, manager, cellar.Spec{})
	value(t, sandbox, prelude+`import asyncio
loop, event, counter = asyncio.new_event_loop(), os.eventfd(7), (n for n in range(9))
thread = threading.Thread(target=loop.run_forever, daemon=True)
thread.start()`)
	const use = "asyncio.run_coroutine_threadsafe(asyncio.sleep(0, next(counter)), loop).result() if thread.is_alive() else None, os.eventfd_read(event)"
	fork := must(sandbox.Fork(t.Context(), 1))[0]
	must(0, sandbox.Checkpoint(t.Context()))
	run(t, sandbox, "os.abort()")
	for name, each := range map[string]*cellar.Sandbox{"after a crash": sandbox, "in a fork": fork} {
		if result := run(t, each, use); result.Text != "(0, 7)" {
			t.Errorf("%s: %s, %+v", name, result.Text, result.Error)
		}
	}
	// All such descriptors on the machine have one inode.
	try(t, sandbox, "", false, map[string]string{"chmod": "os.chmod(event, 0o600)", "set its times": "os.utime(event)"})
}

func TestSiblingsEachHaveTheSamePlacesAndPorts(t *testing.T) {
	manager := manage(t, start(t, Config{Environment: cellar.Environment{Preload: []string{}}}))
	const claim = `import socket, sys
for place in ('/workspace', '/tmp', '/dev/shm', '/home/user', sys.prefix): open(place + '/mark', 'x').close()
server, named = socket.create_server(('127.0.0.1', 7000)), socket.socket(socket.AF_UNIX)
named.bind('\0name')`
	first := open(t, manager, cellar.Spec{})
	value(t, first, claim)
	value(t, open(t, manager, cellar.Spec{}), claim)
	if result := run(t, first, claim); result.Error == nil {
		t.Error("the control: one sandbox claimed them twice")
	}
}

func TestAnInterpreterBelowTmpKeepsItsPath(t *testing.T) {
	for _, parent := range []string{"/tmp", "/var/tmp"} {
		folder := must(os.MkdirTemp(parent, ""))
		t.Cleanup(func() { _ = os.RemoveAll(folder) })
		python := trial.VenvIn(t, folder, map[string]string{"early.py": "", "later.py": ""})
		manager := manage(t, start(t, Config{Environment: cellar.Environment{Python: python, Preload: []string{"early"}}}))
		value(t, open(t, manager, cellar.Spec{}), `import early, later, os, subprocess, sys
subprocess.run([sys.executable, '-c', 'import later'], check=True)
open('/var/tmp/own', 'w').close()
assert not os.access(later.__file__, os.W_OK) and os.listdir('/tmp') == ['own']`)
	}
}
