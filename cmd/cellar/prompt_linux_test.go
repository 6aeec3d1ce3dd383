package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar/internal/testing/testenv"
)

// console is a pseudo-terminal with the command on it.
type console struct {
	t              *testing.T
	cmd            *exec.Cmd
	master, device *os.File
	unread         string
}

func openConsole(t *testing.T, args ...string) *console {
	descriptor, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	noError(t, err)
	number, err := unix.IoctlGetInt(descriptor, unix.TIOCGPTN)
	noError(t, err, unix.IoctlSetPointerInt(descriptor, unix.TIOCSPTLCK, 0))
	c := &console{t: t, cmd: program(t, args...), master: os.NewFile(uintptr(descriptor), "master")}
	c.device, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	noError(t, err)
	c.cmd.Stdin, c.cmd.Stdout, c.cmd.Stderr = c.device, c.device, c.device
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	noError(t, c.cmd.Start())
	t.Cleanup(func() {
		_ = c.cmd.Wait()
		noError(t, c.master.Close(), c.device.Close())
	})
	return c
}

// press types keys, and then waits for each of the replies in turn.
func (c *console) press(keys string, replies ...string) {
	c.t.Helper()
	_, err := c.master.WriteString(keys)
	noError(c.t, err, c.master.SetReadDeadline(time.Now().Add(time.Minute)))
	for _, reply := range replies {
		for buffer := make([]byte, 4096); !strings.Contains(c.unread, reply); {
			n, err := c.master.Read(buffer)
			if err != nil {
				c.t.Fatalf("after %q, waiting for %q in %q: %v", keys, reply, c.unread, err)
			}
			c.unread += string(buffer[:n])
		}
		_, c.unread, _ = strings.Cut(c.unread, reply)
	}
}

// ends checks the exit code, and that the terminal is left as it was found.
func (c *console) ends(code int) {
	c.t.Helper()
	_ = c.cmd.Wait()
	mode, err := unix.IoctlGetTermios(int(c.device.Fd()), unix.TCGETS)
	noError(c.t, err)
	if got := c.cmd.ProcessState.ExitCode(); got != code || mode.Lflag&unix.ECHO == 0 {
		c.t.Errorf("exit code %d, want %d; local modes %#x", got, code, mode.Lflag)
	}
}

func TestThePrompt(t *testing.T) {
	testenv.NeedNamespaces(t)
	c := openConsole(t, "run")
	c.press("", ">>> ")
	c.press("def grow(n):\r", "... ")
	c.press("\treturn n * 3\r", "... ")
	c.press("\r", ">>> ")
	c.press("size = 7\r", ">>> ")
	c.press("(size := grow(size))\r", "21\r\n", ">>> ")
	c.press("\r", ">>> ")
	c.press("\x1b[A\r", "63\r\n", ">>> ")
	c.press("\x1b[200~def half(n):\r\n\th = n // 2\r\n\r\n\treturn h\r\nhalf(size)\x1b[201~\r", "31\r\n", ">>> ")
	c.press("1 / 0\r", "ZeroDivisionError", ">>> ")
	c.press("print(chr(27) + '[2J', end='')\r", `\x1b[2J`+"\r\n", ">>> ")

	c.press("import time; print('ASLEEP'.lower()); time.sleep(600)\r", "asleep")
	c.press("\x03", "cancelled", ">>> ")
	c.press("size = (0,\r", "... ")
	c.press("1)\x03", "Ctrl-C again", ">>> ")
	c.press("import os; os.abort()\r", "restored", ">>> ")
	c.press("size + 1\r", "64\r\n", ">>> ")
	c.press("\x04")
	c.ends(0)
}

func TestWaysToLeaveThePrompt(t *testing.T) {
	for name, leave := range map[string]func(*console) (code int){
		"exit":         func(c *console) int { c.press("exit()\r"); return 0 },
		"Ctrl-C twice": func(c *console) int { c.press("\x03\x03"); return 0 },
		"SIGTERM":      func(c *console) int { noError(c.t, c.cmd.Process.Signal(syscall.SIGTERM)); return 1 },
		"Ctrl-C twice in a cell": func(c *console) int {
			c.press("import signal, time; _ = signal.signal(2, lambda *_: print('DEAF'.lower())); print('READY'.lower()); time.sleep(600)\r", "ready")
			c.press("\x03", "deaf")
			c.press("\x03")
			return 1
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := openConsole(t, "run", "--backend", "local")
			c.press("", ">>> ")
			c.ends(leave(c))
		})
	}
}
