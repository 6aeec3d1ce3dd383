package main

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestTheShellFollowsItsWindowAndGivesItsExitCode(t *testing.T) {
	testenv.NeedNamespaces(t)
	c := openConsole(t, "shell", "--preload", "json")
	c.press("echo $((6 * 7))x\n", "42x")
	noError(t, unix.IoctlSetWinsize(int(c.device.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 31, Col: 101}))
	c.press("until [ \"$(stty size)\" = '31 101' ]; do sleep 0.05; done; echo $((7 * 7))x; sleep 1000\r", "49x")
	c.press("\x03", "^C")
	c.press("exit 3\r")
	if _ = c.cmd.Wait(); c.cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("it ended with %v", c.cmd.ProcessState)
	}
}

func TestTheShellRunsAPipedScript(t *testing.T) {
	testenv.NeedNamespaces(t)
	cmd := program(t, "shell", "--preload", "json")
	cmd.Stdin = strings.NewReader("cat <<E\n\ta\tb\nE\nexit 3")
	if printed, _ := cmd.Output(); string(printed) != "\ta\tb\n" || cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("it printed %q, and ended with %v", printed, cmd.ProcessState)
	}
}

func TestRunForwardsAPortUntilItIsStopped(t *testing.T) {
	testenv.NeedNamespaces(t)
	const serve = "import http.server as h, threading\n" +
		"threading.Thread(target=h.HTTPServer(('127.0.0.1', 8000), h.SimpleHTTPRequestHandler).serve_forever).start()"
	cmd := program(t, "run", "--preload", "json", "--forward", "0:8000", "-c", serve)
	stderr, err := cmd.StderrPipe()
	noError(t, err, cmd.Start())
	var address string
	for lines := bufio.NewScanner(stderr); lines.Scan() && !strings.Contains(lines.Text(), "until Ctrl-C"); {
		if _, at, ok := strings.Cut(lines.Text(), "port 8000 is at "); ok {
			address = at
		}
	}
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address, nil)
	noError(t, err)
	page, err := http.DefaultClient.Do(request)
	noError(t, err)
	text, err := io.ReadAll(page.Body)
	noError(t, err, page.Body.Close())
	hasParts(t, string(text), "Directory listing")
	noError(t, cmd.Process.Signal(os.Interrupt), cmd.Wait())
}
