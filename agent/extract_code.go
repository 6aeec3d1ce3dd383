package agent

import "strings"

// ending says what closes a block of code.
type ending struct {
	opener, closer string
	isFence        bool
	ownLine        bool // the closer counts only at the start of a line
}

// match returns the length of the closer that text starts with, and whether it
// is a whole one: a fence may be too short.
func (e ending) match(text string) (length int, whole bool) {
	if e.isFence && text[0] == e.closer[0] {
		length = fenceLength(text)
		return length, length >= len(e.closer)
	}
	if strings.HasPrefix(text, e.closer) {
		return len(e.closer), true
	}
	return 0, false
}

// opensAnother reports whether text starts a new block.
func (e ending) opensAnother(text string) bool {
	if !e.isFence {
		return e.opener != e.closer && strings.HasPrefix(text, e.opener)
	}
	n, _ := e.match(text)
	return n > 0 && n < len(text) && isLetter(text[n])
}

type spanKind int

const (
	spanClosed    spanKind = iota
	spanGuessed            // closed by a closer in a comment or an unfinished string, for want of a better one
	spanOpen               // ends with the text
	spanAbandoned          // the model started again, or was only reasoning
)

// span is where a block's code ends, and where the block does.
type span struct {
	kind         spanKind
	codeEnd, end int
}

// scanCode finds the end of a block. It follows Python's strings and comments,
// because a closer within one is the code's own.
func scanCode(text string, start int, ending ending) span {
	var (
		quote          string // of the string that the cursor is in
		inComment      bool
		guess, inQuote span // the best closers so far that may be the code's own
	)
	for c := (cursor{at: start}); c.at < len(text); {
		rest, step := text[c.at:], 1
		inCode := quote == "" && !inComment
		if inCode && guess.end > 0 && ending.opensAnother(rest) {
			return guess
		}
		if n, whole := ending.match(rest); n > 0 {
			counts := c.lineIsBlank || !ending.ownLine
			switch candidate := (span{spanGuessed, c.at, c.at + n}); {
			case counts && inCode && whole:
				return span{spanClosed, c.at, c.at + n}
			case !counts || ending.isFence && !endsLine(rest[n:]):
			case quote == "" && guess.end == 0:
				guess = candidate
			case quote != "" && inQuote.end == 0:
				inQuote = candidate
			}
			if ending.isFence {
				c.advance(text, c.at+n)
				continue
			}
		}
		switch {
		case inCode && (!ending.isFence && ending.opensAnother(rest) || c.lineIsBlank && reasoningTag(rest, "</") != ""):
			return span{spanAbandoned, c.at, c.at}
		case rest[0] == '\n' && len(quote) < 3:
			if guess.end == 0 {
				guess = inQuote
			}
			quote, inComment, inQuote = "", false, span{}
		case inComment:
		case quote != "" && strings.HasPrefix(rest, "\\\r\n"):
			step = 3
		case quote != "" && rest[0] == '\\':
			step = 2
		case quote != "" && strings.HasPrefix(rest, quote):
			step, quote, inQuote = len(quote), "", span{}
		case quote != "":
		case rest[0] == '#':
			inComment = true
		case strings.HasPrefix(rest, `"""`), strings.HasPrefix(rest, `'''`):
			step, quote = 3, rest[:3]
		case rest[0] == '"', rest[0] == '\'':
			quote = rest[:1]
		}
		c.advance(text, c.at+step)
	}
	switch {
	case guess.end > 0:
		return guess
	case inQuote.end > 0:
		return inQuote
	}
	return span{spanOpen, len(text), len(text)}
}

// withoutHalfCloser drops the start of a closer from the end of source. Away
// from the start of a line, only backticks and "</" cannot be code.
func withoutHalfCloser(source, closer string) string {
	source = strings.TrimRight(source, " \t\r\n")
	for n := min(len(closer)-1, maxDelimiterSize); n > 0; n-- {
		rest, ok := strings.CutSuffix(source, closer[:n])
		if ok && (closer[0] == '`' || strings.HasPrefix(closer[:n], "</") || strings.HasSuffix(strings.TrimRight(rest, " \t"), "\n")) {
			return strings.TrimRight(rest, " \t\r\n")
		}
	}
	return source
}

// cleanCode turns the text between two delimiters into source.
func cleanCode(source string, isFenced bool) string {
	if trimmed := strings.TrimSpace(source); !isFenced && fenceLength(trimmed) > 0 { // a fence within <code>, out of habit
		block, _ := Fences{Code: []Delimiters{{"```python", "```"}, {"```tool_code", "```"}, {"```", "```"}}}.Extract(trimmed, false)
		return block.Code
	}
	source = strings.TrimRight(strings.ReplaceAll(source, "\r\n", "\n"), " \t\r\n")
	if !endsLine(source) { // it starts on the opener's line
		return strings.TrimLeft(source, " \t")
	}
	indent := 0
	for line := range strings.Lines(source) {
		if statement := strings.TrimLeft(line, " \t"); !endsLine(statement) {
			if indent = len(line) - len(statement); statement[0] != '#' {
				break
			}
		}
	}
	var code strings.Builder
	for line := range strings.Lines(source) {
		if code.Len() > 0 || !endsLine(line) {
			code.WriteString(line[min(indent, len(line)-len(strings.TrimLeft(line, " \t"))):])
		}
	}
	return code.String()
}
