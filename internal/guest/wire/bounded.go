package wire

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/jsonshape"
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
	if bytes.Count(payload, []byte{','}) >= limit && jsonshape.Of(payload, depth).Widest > limit {
		return errors.New("it has too many members")
	}
	return json.Unmarshal(payload, into)
}
