package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const (
	ctrlC, ctrlE = 0x03, 0x05
	indent       = "    "
	maxHistory   = 1000
)

var errLineAbandoned = errors.New("line abandoned")

// editor reads cells from a terminal, with line editing and history.
type editor struct {
	descriptor int
	keys       *keyboard
	terminal   *term.Terminal
	screen     io.Writer
}

func newEditor(stdin *os.File, screen io.Writer) *editor {
	e := &editor{descriptor: int(stdin.Fd()), keys: &keyboard{input: bufio.NewReader(stdin)}, screen: screen}
	e.terminal = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{e.keys, screen}, "")
	e.terminal.History = &history{}
	e.terminal.AutoCompleteCallback = func(line string, position int, key rune) (string, int, bool) {
		if key != '\t' {
			return "", 0, false
		}
		return line[:position] + indent + line[position:], position + len(indent), true
	}
	return e
}

// readCell reads lines until they make a cell. It returns io.EOF for Ctrl-D and
// errLineAbandoned for Ctrl-C. The terminal is raw only during the call, so
// that Ctrl-C is a signal while a cell runs.
func (e *editor) readCell(ctx context.Context) (string, error) {
	cooked, err := term.MakeRaw(e.descriptor)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(e.descriptor, cooked) }()
	e.terminal.SetBracketedPasteMode(true)
	defer e.terminal.SetBracketedPasteMode(false)

	var code strings.Builder
	for e.terminal.SetPrompt(">>> "); ; e.terminal.SetPrompt("... ") {
		if width, height, err := term.GetSize(e.descriptor); err == nil && width > 0 {
			_ = e.terminal.SetSize(width, height)
		}
		line, err := unlessStopped(ctx, e.terminal.ReadLine)
		switch {
		case err != nil && !errors.Is(err, term.ErrPasteIndicator):
			_, _ = io.WriteString(e.screen, "\r\n")
			return "", err
		case e.keys.interrupted:
			e.keys.interrupted = false
			return "", errLineAbandoned
		}
		code.WriteString(line)
		// A paste is one cell, whatever blank lines it has.
		if !e.keys.pasting && (err != nil && line == "" || isWholeCell(code.String())) {
			return code.String(), nil
		}
		code.WriteByte('\n')
	}
}

// keyboard passes keys on one byte at a time, so that its state is that of the
// line just read. It turns Ctrl-C, which the editor would take for the end of
// input, into the end of a line.
type keyboard struct {
	input       *bufio.Reader
	recent      string
	pasting     bool
	interrupted bool
}

func (k *keyboard) Read(buffer []byte) (int, error) {
	const pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
	key, err := k.input.ReadByte()
	if err != nil {
		return 0, err
	}
	k.recent = k.recent[max(0, len(k.recent)+1-len(pasteStart)):] + string([]byte{key})
	switch {
	case k.recent == pasteStart, k.recent == pasteEnd:
		k.pasting = k.recent == pasteStart
	case strings.HasSuffix(k.recent, "\r\n"):
		return 0, nil
	case key == ctrlC && !k.pasting:
		k.interrupted = true
		return copy(buffer, []byte{ctrlE, '\r'}), nil
	}
	return copy(buffer, []byte{key}), nil
}

// history keeps the session's lines, without blank or repeated ones.
type history struct{ lines []string }

func (h *history) Len() int          { return len(h.lines) }
func (h *history) At(age int) string { return h.lines[len(h.lines)-1-age] }

func (h *history) Add(line string) {
	if strings.TrimSpace(line) != "" && (h.Len() == 0 || h.At(0) != line) {
		h.lines = append(h.lines[max(0, h.Len()+1-maxHistory):], line)
	}
}

// isWholeCell reports whether typed code can run: no bracket, string or line is
// left open, and a blank or unindented line has ended any block.
func isWholeCell(code string) bool {
	var (
		depth     int
		quote     string
		continued bool
		block     bool
		blank     bool
	)
	for line := range strings.SplitSeq(code, "\n") {
		trimmed := strings.TrimSpace(line)
		blank = trimmed == ""
		if depth <= 0 && quote == "" && !continued && !blank { // a statement starts
			if line[0] != ' ' && line[0] != '\t' && line[0] != '#' {
				block = line[0] == '@' || strings.HasPrefix(code, "%%")
			}
			if trimmed[0] == '!' || trimmed[0] == '%' { // a command or a magic, whose quotes are not Python's
				continued = strings.HasSuffix(line, `\`)
				continue
			}
		}
		var last byte
		last, continued = scanLine(line, &depth, &quote)
		block = block || last == ':' && depth <= 0 && quote == ""
	}
	return depth <= 0 && quote == "" && !continued && (!block || blank)
}

// scanLine follows a line's brackets and strings. It returns the line's last
// byte of code, and whether a backslash joins it to the next.
func scanLine(line string, depth *int, quote *string) (last byte, continued bool) {
	for i := 0; i < len(line); i++ {
		c := line[i]
		switch {
		case c == '\\':
			i++
			continued = i == len(line)
		case *quote != "":
			if strings.HasPrefix(line[i:], *quote) {
				i += len(*quote) - 1
				*quote = ""
			}
		case c == '#':
			return last, false
		case c == '\'', c == '"':
			*quote = line[i : i+1]
			if triple := strings.Repeat(*quote, 3); strings.HasPrefix(line[i:], triple) {
				*quote = triple
				i += 2
			}
		case c == '(', c == '[', c == '{':
			*depth++
		case c == ')', c == ']', c == '}':
			*depth--
		}
		if c != ' ' && c != '\t' {
			last = c
		}
	}
	if len(*quote) == 1 && !continued { // a syntax error, for Python to report
		*quote, *depth = "", 0
	}
	return last, continued
}
