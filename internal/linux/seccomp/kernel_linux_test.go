package seccomp

import (
	"encoding/hex"
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar/internal/testing/testenv"
)

const installScript = `
import ctypes, json, struct, sys
libc = ctypes.CDLL(None, use_errno=True)
def syscall(*words):
    return ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, words)) < 0 else 0
assert libc.prctl(38, 1, 0, 0, 0) == 0
for program in map(bytes.fromhex, sys.argv[1:]):
    held = ctypes.create_string_buffer(program)
    assert libc.prctl(22, 2, struct.pack("HP", len(program) // 8, ctypes.addressof(held)), 0, 0) == 0
`

func python(t *testing.T, script, input string, filters ...[]byte) []byte {
	t.Helper()
	cmd := exec.Command(testenv.Python(t), "-I", "-c", installScript+script)
	for _, filter := range filters {
		cmd.Args = append(cmd.Args, hex.EncodeToString(filter))
	}
	var stderr strings.Builder
	cmd.Dir, cmd.Stdin, cmd.Stderr = t.TempDir(), strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	return out
}

// Each call has an argument that makes the kernel reject it or do nothing, so it is harmless with
// no filter, and the error tells who answered.
func TestKernelAppliesFilters(t *testing.T) {
	const template, traced, sandbox, noSetID, never = 1, 2, 3, 4, 5
	const bad, high = -1, 1 << 32
	calls := []struct {
		name  string
		words []int64
		from  int // the first filter of the stack that refuses it
		errno unix.Errno
	}{
		{"unshare", []int64{unix.SYS_UNSHARE, 0}, traced, unix.EPERM},
		{"setns", []int64{unix.SYS_SETNS, bad, 0}, traced, unix.EPERM},
		{"mount", []int64{unix.SYS_MOUNT, 1, 1, 1, 0, 0}, traced, unix.EPERM},
		{"clone a namespace", []int64{unix.SYS_CLONE, unix.CLONE_NEWUSER | unix.CLONE_FS}, traced, unix.EPERM},
		{"clone3", []int64{unix.SYS_CLONE3, 0, 0}, template, unix.ENOSYS},
		{"ptrace", []int64{unix.SYS_PTRACE, unix.PTRACE_CONT, bad}, sandbox, unix.EPERM},
		{"ptrace that writes", []int64{unix.SYS_PTRACE, unix.PTRACE_POKEDATA, bad}, template, unix.EPERM},
		{"keyctl", []int64{unix.SYS_KEYCTL, bad}, template, unix.EPERM},
		{"io_uring", []int64{unix.SYS_IO_URING_ENTER, bad, 0, 0, 0}, template, unix.EPERM},
		{"pidfd_getfd", []int64{unix.SYS_PIDFD_GETFD, bad, 0, 0}, template, unix.EPERM},
		{"TIOCSTI", []int64{unix.SYS_IOCTL, bad, high | unix.TIOCSTI}, template, unix.EPERM},
		{"TCGETS", []int64{unix.SYS_IOCTL, bad, unix.TCGETS}, never, 0},
		{"vsock", []int64{unix.SYS_SOCKET, unix.AF_VSOCK, bad, 0}, template, unix.EAFNOSUPPORT},
		{"netfilter", []int64{unix.SYS_SOCKET, unix.AF_NETLINK, bad, unix.NETLINK_NETFILTER}, template, unix.EAFNOSUPPORT},
		{"SCTP by type", []int64{unix.SYS_SOCKET, unix.AF_INET, 0x100 | unix.SOCK_SEQPACKET, 0}, template, unix.EPROTONOSUPPORT},
		{"MPTCP", []int64{unix.SYS_SOCKET, unix.AF_INET, 0x100 | unix.SOCK_STREAM, unix.IPPROTO_MPTCP}, template, unix.EPROTONOSUPPORT},
		{"TCP", []int64{unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_CLOEXEC | unix.SOCK_STREAM, 0}, never, 0},
		{"set another's limit", []int64{unix.SYS_PRLIMIT64, bad, bad, high, 0}, template, unix.EPERM},
		{"get another's limit", []int64{unix.SYS_PRLIMIT64, bad, bad, 0, 0}, never, 0},
		{"schedule pid 1", []int64{unix.SYS_SCHED_SETPARAM, high | 1, 0}, template, unix.EPERM},
		{"schedule a thread", []int64{unix.SYS_SCHED_SETPARAM, 2, 0}, never, 0},
		{"renice a group", []int64{unix.SYS_SETPRIORITY, unix.PRIO_PGRP, bad, 0}, template, unix.EPERM},
		{"chmod u+s", []int64{unix.SYS_FCHMOD, bad, 0o4755}, noSetID, unix.EPERM},
		{"chmod +t", []int64{unix.SYS_FCHMOD, bad, 0o1777}, never, 0},
		{"create g+s", []int64{unix.SYS_OPENAT, bad, 0, unix.O_CREAT, 0o2755}, noSetID, unix.EPERM},
		{"O_TMPFILE u+s", []int64{unix.SYS_OPENAT, bad, 0, unix.O_TMPFILE, 0o4755}, noSetID, unix.EPERM},
		{"open with a stray mode", []int64{unix.SYS_OPENAT, bad, 0, unix.O_DIRECTORY, 0o6777}, never, 0},
		{"openat2", []int64{unix.SYS_OPENAT2, bad, 0, 0, 0}, noSetID, unix.ENOSYS},
	}
	var words [][]int64
	for _, call := range calls {
		words = append(words, call.words)
	}
	input, _ := json.Marshal(words)
	stack := [][]byte{Template(), Traced(), Sandbox(), NoSetID()}
	var control []unix.Errno
	for depth := range len(stack) + 1 {
		var got []unix.Errno
		out := python(t, "print([syscall(*words) for words in json.load(sys.stdin)])", string(input), stack[:depth]...)
		if err := json.Unmarshal(out, &got); err != nil {
			t.Fatal(err)
		}
		if depth == 0 {
			control = got
		}
		for i, call := range calls {
			want := control[i]
			if depth >= call.from {
				want = call.errno
			}
			if got[i] != want {
				t.Errorf("%s under %d filters: errno %d, want %d", call.name, depth, got[i], want)
			}
			if depth == 0 && call.from != never && control[i] == call.errno {
				testenv.Unavailable(t, "this machine already refuses %s, so there is no control", call.name)
			}
		}
	}
}

func TestOrdinaryPythonWorks(t *testing.T) {
	out := python(t, `
import asyncio, multiprocessing, os, pty, resource, shutil, socket, sqlite3, subprocess, threading
subprocess.run(["true"], check=True)
assert os.waitpid(os.posix_spawnp("true", ["true"], os.environ, resetids=True), 0)[1] == 0
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(abs, [-1]) == [1]
asyncio.run(asyncio.to_thread(lambda: os.sched_setaffinity(threading.get_native_id(), os.sched_getaffinity(0))))
sqlite3.connect("db").executescript("pragma journal_mode=wal; create table t(x)")
shutil.copy2("db", "copy")
assert os.isatty(pty.openpty()[1])
with socket.create_server(("127.0.0.1", 0)) as server:
    socket.create_connection(server.getsockname()).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.nice(1)
os.setreuid(-1, os.getuid())
os.setregid(-1, os.getgid())
print("ok")`, "", Template(), Sandbox(), NoSetID())
	if string(out) != "ok\n" {
		t.Errorf("printed %q", out)
	}
}
