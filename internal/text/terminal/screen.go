package terminal

import "io"

// Screen passes on what an untrusted full-screen program draws. It drops the control
// strings (OSC, DCS and the like), with which a program sets the clipboard or sends files.
type Screen struct {
	Out io.Writer

	escaped, inString bool
}

// Show takes the next piece of valid UTF-8. A failed write is not reported.
func (s *Screen) Show(text string) {
	const bell, escape, cancel = 0x07, 0x1b, 0x18
	var shown []rune
	for _, r := range text {
		escaped := s.escaped
		s.escaped = r == escape
		switch {
		case r == escape:
			s.inString = false
		case s.inString:
			s.inString = r != bell && r != cancel && r != '\n'
		case escaped && (r == ']' || r == 'P' || r == '_' || r == '^' || r == 'X' || r == 'k'):
			s.inString = true
		case escaped && r >= ' ' && r <= '~' && r != '\\':
			shown = append(shown, escape, r)
		case escaped, r >= 0x80 && r <= 0x9f: // a terminal skips some of the former, and the latter are one-letter escapes
		default:
			shown = append(shown, r)
		}
	}
	_, _ = io.WriteString(s.Out, string(shown))
}
