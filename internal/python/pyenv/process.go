package pyenv

import (
	"bytes"
	"context"
	"os/exec"
	"runtime"
	"strings"
	"time"
	"unicode"
)

const (
	maxOutput      = 64 << 10
	maxErrorDetail = 400
)

// command is a child that ends with ctx, together with its own children.
func command(ctx context.Context, path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.WaitDelay = 5 * time.Second
	killAsGroup(cmd)
	return cmd
}

// runChild holds on to its thread, whose end Linux would take for the parent's death.
func runChild(cmd *exec.Cmd) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

// tail keeps the last maxOutput bytes written to it.
type tail struct{ data []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-maxOutput):]
	return len(p), nil
}

func (t *tail) String() string { return string(t.data) }

func (t *tail) lastLine() []byte {
	text := bytes.TrimSpace(t.data)
	return text[bytes.LastIndexByte(text, '\n')+1:]
}

// printable removes what a terminal would act on, line ends aside.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// oneLine makes another program's output fit in an error.
func oneLine(text string) string {
	text = strings.Join(strings.Fields(printable(text)), " ")
	if len(text) > maxErrorDetail {
		return strings.ToValidUTF8(text[:maxErrorDetail], "") + "..."
	}
	return text
}
