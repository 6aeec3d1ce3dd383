package terminal

import (
	"io"
	"strings"
)

// Stream prints text that comes in pieces through [Escape]. A carriage return
// starts a new line, so a progress bar is readable and can overwrite nothing.
type Stream struct {
	out      io.Writer
	midLine  bool
	returned bool // a carriage return has come since the line's last text
}

// NewStream returns a stream that is at the start of a line.
func NewStream(out io.Writer) *Stream { return &Stream{out: out} }

// Print writes a piece of valid UTF-8.
func (s *Stream) Print(text string) error {
	var out strings.Builder
	for more := true; more; {
		var piece string
		piece, text, more = strings.Cut(text, "\r")
		if piece != "" {
			if s.returned && s.midLine && piece[0] != '\n' {
				out.WriteByte('\n')
			}
			out.WriteString(Escape(piece))
			s.midLine, s.returned = !strings.HasSuffix(piece, "\n"), false
		}
		s.returned = s.returned || more
	}
	if out.Len() == 0 {
		return nil
	}
	_, err := io.WriteString(s.out, out.String())
	return err
}

// PrintLines writes text, unless it is empty, on lines of its own.
func (s *Stream) PrintLines(text string) error {
	if text == "" {
		return nil
	}
	if s.midLine {
		text = "\n" + text
	}
	return s.Print(strings.TrimSuffix(text, "\n") + "\n")
}

// EndLine ends the line, if one has been begun.
func (s *Stream) EndLine() error {
	if !s.midLine {
		return nil
	}
	return s.Print("\n")
}
