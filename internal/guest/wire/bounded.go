package wire

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

// Printable makes a guest's words fit for an error message.
func Printable(text string) string {
	text, _ = clip.Middle(text, 1000)
	return terminal.Line(text)
}

// DecodeBounded decodes JSON in which no list or object, down to depth levels,
// has over limit members. A frame full of "{}," would take fifty times its size.
func DecodeBounded(payload []byte, into any, depth, limit int) error {
	if bytes.Count(payload, []byte{','}) >= limit && hasMoreMembers(payload, depth, limit) {
		return errors.New("it has too many members")
	}
	return json.Unmarshal(payload, into)
}

func hasMoreMembers(payload []byte, depth, limit int) bool {
	commas := make([]int, depth+1)
	level, quoted := 0, false
	for n := 0; n < len(payload); n++ {
		switch c := payload[n]; {
		case c == '\\':
			n++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '[' || c == '{':
			if level++; level <= depth {
				commas[level] = 0
			}
		case c == ']' || c == '}':
			level = max(0, level-1)
		case c == ',' && level <= depth:
			if commas[level]++; commas[level] >= limit {
				return true
			}
		}
	}
	return false
}
