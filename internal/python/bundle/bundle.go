// Package bundle decodes a Jupyter MIME bundle with one copy of each form.
package bundle

import (
	"bytes"
	"encoding/json"
)

// Forms is a bundle as it is decoded.
type Forms map[string]form

// form is a string, or a [json.RawMessage]. JSON stays as it was written, which
// keeps large numbers exact and takes no more memory than it did on the wire.
type form struct{ value any }

func (f *form) UnmarshalJSON(data []byte) error {
	if data[0] != '"' {
		f.value = json.RawMessage(bytes.Clone(data))
		return nil
	}
	var text string
	err := json.Unmarshal(data, &text)
	f.value = text
	return err
}

// Display returns the forms by MIME type, or nil if there are none.
func (f Forms) Display() map[string]any {
	if len(f) == 0 {
		return nil
	}
	display := make(map[string]any, len(f))
	for mimeType, form := range f {
		display[mimeType] = form.value
	}
	return display
}
