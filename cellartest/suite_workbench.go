package cellartest

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

func (s *suite) testWorkbench(t *testing.T) {
	ports, terminals := features{cellar.FeaturePorts, cellar.FeatureBackground}, features{cellar.FeatureTerminals}
	s.inSandbox(t, "ports/a connection carries bytes both ways, and holds up no cell", ports, dialEcho)
	s.inSandbox(t, "ports/a server is waited for, and a failed one is quoted", ports, startServers)
	s.inSandbox(t, "ports/a connection resumes a paused sandbox", append(ports, cellar.FeatureSnapshots), dialPaused)
	s.inSandbox(t, "terminals/a shell is typed at, resized, interrupted and rejoined", terminals, useTerminal)
	s.inSandbox(t, "terminals/a kill ends the jobs too", terminals, killTerminal)
	s.inSandbox(t, "terminals/a job stays in the foreground through a snapshot", append(terminals, cellar.FeatureSnapshots), saveTerminal)
	s.inSandbox(t, "sessions/the folder, variables and functions last", features{cellar.FeatureShellSessions}, useSession)
	s.inSandbox(t, "sessions/a fork has them too", features{cellar.FeatureShellSessions, cellar.FeatureSnapshots}, forkSession)
}

// echoServer prints its port. It sends back what it gets, and after the end of that, "bye".
const echoServer = `exec python3 -c "
import socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b'bye')
server = socketserver.ThreadingTCPServer(('127.0.0.1', 0), Echo)
print(server.server_address[1], flush=True)
server.serve_forever()"`

func startEcho(t *testing.T, sandbox *cellar.Sandbox) (*cellar.Process, int) {
	server := start(t, sandbox, echoServer)
	port, err := strconv.Atoi(strings.TrimSpace(followUntil(t, server)))
	must(t, err)
	return server, port
}

func dial(t *testing.T, sandbox *cellar.Sandbox, port int) net.Conn {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // which must not end the connection
	conn, err := sandbox.Dial(ctx, port)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

func wantEcho(t *testing.T, conn net.Conn, sent []byte, meanwhile func()) {
	t.Helper()
	go func() {
		if _, err := conn.Write(sent); err == nil {
			_ = conn.(interface{ CloseWrite() error }).CloseWrite() //nolint:forcetypeassert // Dial promises it
		}
	}()
	meanwhile()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, append(sent, "bye"...)) {
		t.Errorf("sent %d bytes, and got %d back: %v", len(sent), len(got), err)
	}
}

func dialEcho(t *testing.T, sandbox *cellar.Sandbox) {
	server, port := startEcho(t, sandbox)
	conn := dial(t, sandbox, port)
	must(t, conn.SetReadDeadline(time.Now()))
	_, err := conn.Read(make([]byte, 1))
	wantError(t, "a read past its deadline", err, os.ErrDeadlineExceeded)
	must(t, conn.SetReadDeadline(time.Now().Add(patience)))
	sent := make([]byte, 3<<20)
	_, _ = rand.Read(sent)
	wantEcho(t, conn, sent, func() { wantValue(t, sandbox, "6 * 7", "42") })

	server.Kill()
	await(t, server)
	_, err = sandbox.Dial(t.Context(), port)
	wantError(t, "a port that has closed", err, cellar.ErrPortClosed)
	_, err = sandbox.Dial(t.Context(), 65536)
	wantError(t, "a port that cannot be", err, cellar.ErrInvalid)
}

func startServers(t *testing.T, sandbox *cellar.Sandbox) {
	// Without isolation, the sandbox shares this machine's ports.
	port, err := strconv.Atoi(run(t, sandbox, "import socket\nwith socket.create_server(('127.0.0.1', 0)) as s: port = s.getsockname()[1]\nport").Text)
	must(t, err)
	_, err = sandbox.StartServer(t.Context(), "echo no such app >&2; exit 1", port)
	if wantError(t, "a server that fails", err, cellar.ErrPortClosed); err != nil && !strings.Contains(err.Error(), "no such app") {
		t.Errorf("the error lacks the output: %v", err)
	}
	line := strings.Replace(echoServer, "', 0)", fmt.Sprintf("', %d)", port), 1)
	_, err = sandbox.StartServer(t.Context(), line, port)
	must(t, err)
	wantEcho(t, dial(t, sandbox, port), []byte("hello"), func() {})
	_, err = sandbox.StartServer(t.Context(), line, port)
	wantError(t, "a second server", err, cellar.ErrInvalid)
}

func dialPaused(t *testing.T, sandbox *cellar.Sandbox) {
	_, port := startEcho(t, sandbox)
	earlier := dial(t, sandbox, port)
	must(t, sandbox.Pause(t.Context()))
	wantEcho(t, dial(t, sandbox, port), []byte("new"), func() {})
	must(t, sandbox.Pause(t.Context()))
	wantEcho(t, earlier, []byte("old"), func() {})
}

func openTerminal(t *testing.T, sandbox *cellar.Sandbox) *cellar.Process {
	return start(t, sandbox, "", cellar.WithTerminal(cellar.TerminalSize{Cols: 100, Rows: 30}))
}

// typeAndSee follows the terminal anew until it shows want, and returns all that it has shown.
func typeAndSee(t *testing.T, terminal *cellar.Process, keys, want string) (shown string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, terminal.Write(ctx, []byte(keys)))
	_, err := terminal.Follow(ctx, func(output cellar.Output) {
		if shown += output.Text; strings.Contains(shown, want) {
			cancel()
		}
	})
	if !strings.Contains(shown, want) {
		t.Fatalf("after %q the terminal shows %q, without %q: %v", keys, shown, want, err)
	}
	return shown
}

// foregroundJob says when it runs, and answers a line.
const foregroundJob = `python3 -c "print('job', 1 + 1); print('got', input().upper()); input()"` + "\r"

func useTerminal(t *testing.T, sandbox *cellar.Sandbox) {
	terminal := openTerminal(t, sandbox)
	// Some versions of gVisor give a session no controlling terminal.
	controls, size := !underGVisor(t, sandbox), "stty size </dev/tty"
	if !controls {
		size = "stty size"
	}
	typeAndSee(t, terminal, "echo $("+size+") $TERM $$\r", fmt.Sprint("30 100 xterm-256color ", terminal.PID()))
	must(t, terminal.Resize(t.Context(), cellar.TerminalSize{Cols: 50, Rows: 10}))
	typeAndSee(t, terminal, "stty size\r", "10 50")
	if size, _ := terminal.Terminal(); size.Cols != 50 {
		t.Errorf("the size is given as %v", size)
	}
	if controls {
		// Python misses a signal that comes just before a wait, so this job waits in short steps.
		typeAndSee(t, terminal, `python3 -c "import time; print('job', 1 + 1); [time.sleep(0.1) for _ in range(6000)]"`+"\r", "job 2")
		typeAndSee(t, terminal, "\x03", "KeyboardInterrupt")
	}
	if shown := typeAndSee(t, terminal, "echo $((6 * 7))th\r", "42th"); strings.Count(shown, "xterm-256color") != 1 {
		t.Errorf("a later follower should get the earlier output once, and got %q", shown)
	}
	must(t, terminal.Write(t.Context(), []byte("exit 5\r")))
	if result := await(t, terminal); result.ExitCode == nil || *result.ExitCode != 5 {
		t.Errorf("the shell gave %s", summarize(result))
	}
	wantError(t, "resizing a plain command", start(t, sandbox, "true").Resize(t.Context(), cellar.TerminalSize{Cols: 1, Rows: 1}), cellar.ErrInvalid)
}

func killTerminal(t *testing.T, sandbox *cellar.Sandbox) {
	terminal := openTerminal(t, sandbox)
	typeAndSee(t, terminal, "sleep 600 & echo $! >job; echo $((6 * 7))th\r", "42th")
	must(t, failure(sandbox.Shell(t.Context(), "kill -0 $(cat job)")))
	terminal.Kill()
	wantStatus(t, await(t, terminal), cellar.StatusCancelled)
	eventually(t, "the job to go", func() bool { return failure(sandbox.Shell(t.Context(), "! kill -0 $(cat job)")) == nil })
}

func saveTerminal(t *testing.T, sandbox *cellar.Sandbox) {
	terminal := openTerminal(t, sandbox)
	typeAndSee(t, terminal, foregroundJob, "job 2")
	_, err := sandbox.Snapshot(t.Context(), "")
	must(t, err)
	must(t, sandbox.Pause(t.Context()))
	typeAndSee(t, terminal, "still\r", "got STILL")
}

func inSession(t *testing.T, sandbox *cellar.Sandbox, line, want string, options ...cellar.Option) *cellar.Result {
	t.Helper()
	result, err := sandbox.Shell(t.Context(), line, append([]cellar.Option{cellar.WithSession("main")}, options...)...)
	must(t, err)
	if result.Stdout != want {
		t.Errorf("%s: want %q, got %s", line, want, summarize(result))
	}
	return result
}

func useSession(t *testing.T, sandbox *cellar.Sandbox) {
	first := inSession(t, sandbox, `mkdir 'a b' && cd 'a b'; export A=$'it\'s\n2'; plain=(x 'y z'); f() { echo "f$1"; }; alias g='f g'; unset PAGER; exit 3`, "")
	if *first.ExitCode != 3 || first.Stderr != "" {
		t.Errorf("got %s", summarize(first))
	}
	const look = `echo "${PWD##*/}|$(printenv A)|${plain[1]}|${PAGER-none}"; g`
	const kept = "a b|it's\n2|y z|none\nfg\n"
	if result := inSession(t, sandbox, look, kept); result.Stderr != "" {
		t.Errorf("got %s", summarize(result))
	}
	inSession(t, sandbox, "echo ${PWD##*/} $A", "usr once\n", cellar.WithDir("/usr"), cellar.WithEnv(map[string]string{"A": "once"}))
	inSession(t, sandbox, "echo ${A-none}", "none\n", cellar.WithSession("other"))
	inSession(t, sandbox, "echo ${A-none}", "none\n", cellar.WithSession(""))
	wantStatus(t, inSession(t, sandbox, "sleep 600", "", cellar.WithTimeout(300*time.Millisecond)), cellar.StatusTimeout)
	wantStatus(t, inSession(t, sandbox, "echo 'unclosed", ""), cellar.StatusError)
	inSession(t, sandbox, "set -euo pipefail; B=1; false; echo never", "")
	inSession(t, sandbox, "trap 'echo mine' EXIT; C=2", "mine\n")
	inSession(t, sandbox, "shopt -s extglob\nh() { case $1 in @(a|b)) ;; esac; }; shopt -u extglob", "")
	inSession(t, sandbox, "false; echo $B $C; "+look, "1 2\n"+kept)
	if result := await(t, start(t, sandbox, look, cellar.WithSession("main"))); result.Stdout != kept {
		t.Errorf("a background command gave %s", summarize(result))
	}
	inSession(t, sandbox, "EPOCHS=3; export BASH_ENV=/dev/null", "")
	if result := inSession(t, sandbox, "echo $EPOCHS $BASH_ENV; printf -v large %2000000s", "3 /dev/null\n"); !strings.Contains(result.Stderr, "kept nothing") {
		t.Errorf("got %s", summarize(result))
	}
	inSession(t, sandbox, `rmdir "$PWD"`, "")
	if result := inSession(t, sandbox, "echo $B", "1\n"); !strings.Contains(result.Stderr, "folder is gone") {
		t.Errorf("got %s", summarize(result))
	}
	if result := inSession(t, sandbox, "echo $B", "1\n"); result.Stderr != "" {
		t.Errorf("got %s", summarize(result))
	}
	_, err := sandbox.Shell(t.Context(), "true", cellar.WithSession("../x"))
	wantError(t, "a session with a path for its name", err, cellar.ErrInvalid)
}

func forkSession(t *testing.T, sandbox *cellar.Sandbox) {
	inSession(t, sandbox, "mkdir inner; cd inner; A=1", "")
	forks, err := sandbox.Fork(t.Context(), 1)
	must(t, err)
	defer func() { must(t, forks[0].Close()) }()
	inSession(t, forks[0], "echo ${PWD##*/} $A; touch mine", "inner 1\n")
	inSession(t, sandbox, "ls", "")
}
