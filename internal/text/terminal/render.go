package terminal

import (
	"bytes"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Render returns the text that a terminal would be left showing: a progress bar
// in its last state, and no colours, titles or other escape codes.
//
// Text after a carriage return replaces its whole line. A terminal would keep
// the end of a longer line, which only garbles it.
func Render(text string) string {
	const controls = "\r\b\a\x1b"
	if !strings.ContainsAny(text, controls) {
		return text
	}
	s := screen{lines: [][]byte{nil}}
	for text != "" {
		end := strings.IndexAny(text, controls+"\n")
		if end < 0 {
			s.write(text)
			break
		}
		s.write(text[:end])
		control := text[end]
		switch text = text[end+1:]; control {
		case '\n':
			if s.row, s.atStart = s.row+1, true; s.row == len(s.lines) {
				s.lines = append(s.lines, nil)
			}
		case '\r':
			s.atStart = true
		case '\b':
			s.command('D', 1)
		case '\x1b':
			text = s.escape(text)
		}
	}
	for i, line := range s.lines {
		if len(bytes.TrimLeft(line, " ")) == 0 { // a bar is erased with spaces
			s.lines[i] = nil
		}
	}
	return string(bytes.Join(s.lines, []byte("\n")))
}

type screen struct {
	lines   [][]byte
	row     int
	atStart bool // the cursor is in the first column
}

func (s *screen) write(text string) {
	if text == "" {
		return
	}
	if s.atStart {
		s.lines[s.row] = s.lines[s.row][:0]
	}
	s.lines[s.row], s.atStart = append(s.lines[s.row], text...), false
}

// escape acts on the sequence that follows an ESC, in the forms of ECMA-48, and returns what comes after it.
func (s *screen) escape(text string) string {
	switch {
	case text == "":
		return ""
	case text[0] == '[':
		rest := strings.TrimLeftFunc(text[1:], func(r rune) bool { return r >= ' ' && r < '@' })
		if rest == "" || rest[0] < '@' || rest[0] > '~' {
			return rest
		}
		count, _ := strconv.Atoi(text[1 : len(text)-len(rest)])
		s.command(rest[0], min(max(count, 0), 1<<20))
		return rest[1:]
	case strings.Contains("]P_^X", text[:1]): // a title, a link or an image; if it is not closed, its line ends it
		if end := strings.IndexAny(text, "\a\x1b\n"); end >= 0 {
			return text[end:]
		}
		return ""
	}
	rest := strings.TrimLeftFunc(text, func(r rune) bool { return r >= ' ' && r < '0' })
	if rest != "" && rest[0] >= '0' && rest[0] <= '~' {
		return rest[1:]
	}
	return rest
}

func (s *screen) command(letter byte, count int) {
	switch letter {
	case 'A', 'F': // up
		s.row, s.atStart = max(0, s.row-max(count, 1)), true
	case 'B', 'E': // down
		s.row, s.atStart = min(len(s.lines)-1, s.row+max(count, 1)), true
	case 'G': // to a column
		s.atStart = s.atStart || count <= 1
	case 'D': // left
		line := s.lines[s.row]
		for count = max(count, 1); count > 0 && len(line) > 0 && !s.atStart; count-- {
			_, size := utf8.DecodeLastRune(line)
			line = line[:len(line)-size]
		}
		s.lines[s.row] = line
	case 'J': // erase below, or the screen
		if count >= 2 {
			s.row = 0
		}
		s.lines = s.lines[:s.row+1]
		fallthrough
	case 'K': // erase the rest of the line, or all of it
		if s.atStart || count > 0 {
			s.lines[s.row] = s.lines[s.row][:0]
		}
	}
}
