// Package jsonstream writes JSON in pieces. Package json builds all of it in
// memory first, which for a large display is up to six times its size.
package jsonstream

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/cellar/cellar"
)

// pieceSize is a multiple of 3, so that pieces of base64 need no padding.
const pieceSize = 48 << 10

// Object is the members of Small, a struct or nil, and then those of Large.
type Object struct {
	Small any
	Large map[string]any
}

// Write writes value as one line of valid UTF-8, between before and after. Each
// write ends with a whole character, and there is only one if the value is small.
//
// Strings, bytes and raw JSON go in pieces, also inside an [Object], a []any, a
// map[string]any or a [cellar.Display]. Anything else is encoded whole.
func Write(w io.Writer, before string, value any, after string) error {
	e := &encoder{writer: w}
	e.whole = json.NewEncoder(&e.buffer)
	e.whole.SetEscapeHTML(false)
	e.buffer.WriteString(before)
	e.value(value)
	e.buffer.WriteString(after)
	e.flushOver(0)
	return e.err
}

type encoder struct {
	writer io.Writer
	buffer bytes.Buffer
	whole  *json.Encoder
	err    error
}

func (e *encoder) flushOver(size int) {
	if e.buffer.Len() > size {
		if e.err == nil {
			_, e.err = e.writer.Write(e.buffer.Bytes())
		}
		e.buffer.Reset()
	}
}

func (e *encoder) value(value any) {
	e.flushOver(pieceSize)
	switch value := value.(type) {
	case string:
		e.text(value)
	case []byte:
		e.base64(value)
	case json.RawMessage:
		e.raw(value)
	case []any:
		e.list(value)
	case map[string]any:
		e.object(Object{Large: value})
	case cellar.Display:
		e.object(Object{Large: value})
	case Object:
		e.object(value)
	default:
		e.encode(value, "")
	}
}

// encode adds value's JSON, without the end that is given, and reports whether it could.
func (e *encoder) encode(value any, end string) bool {
	if e.err == nil {
		if e.err = e.whole.Encode(value); e.err == nil {
			e.buffer.Truncate(e.buffer.Len() - len(end) - len("\n"))
		}
	}
	return e.err == nil
}

func (e *encoder) object(object Object) {
	if object.Small == nil || !e.encode(object.Small, "}") {
		e.buffer.WriteByte('{')
	}
	first := bytes.HasSuffix(e.buffer.Bytes(), []byte("{"))
	for i, name := range slices.Sorted(maps.Keys(object.Large)) {
		if i > 0 || !first {
			e.buffer.WriteByte(',')
		}
		e.text(name)
		e.buffer.WriteByte(':')
		e.value(object.Large[name])
	}
	e.buffer.WriteByte('}')
}

func (e *encoder) list(items []any) {
	e.buffer.WriteByte('[')
	for i, item := range items {
		if i > 0 {
			e.buffer.WriteByte(',')
		}
		e.value(item)
	}
	e.buffer.WriteByte(']')
}

func (e *encoder) text(text string) {
	e.buffer.WriteByte('"')
	for piece := ""; text != ""; e.flushOver(pieceSize) {
		piece, text = cut(text)
		start := e.buffer.Len()
		if !e.encode(piece, `"`) {
			return
		}
		quoted := e.buffer.Bytes()[start:]
		e.buffer.Truncate(start + copy(quoted, quoted[1:]))
	}
	e.buffer.WriteByte('"')
}

func (e *encoder) base64(data []byte) {
	e.buffer.WriteByte('"')
	for piece := range slices.Chunk(data, pieceSize) {
		e.buffer.Write(base64.StdEncoding.AppendEncode(e.buffer.AvailableBuffer(), piece))
		e.flushOver(pieceSize)
	}
	e.buffer.WriteByte('"')
}

// raw keeps a guest's JSON from ending the line, and from spoiling the answer for a strict reader.
func (e *encoder) raw(raw []byte) {
	if !json.Valid(raw) {
		e.encode(json.RawMessage(raw), "") // which says what is wrong
		return
	}
	for piece := []byte(nil); len(raw) > 0 && e.err == nil; e.flushOver(pieceSize) {
		piece, raw = cut(raw)
		e.buffer.Write(bytes.Map(func(r rune) rune { // which also replaces bad bytes
			if r < ' ' { // in valid JSON, only white space is
				return -1
			}
			return r
		}, piece))
	}
}

// cut splits off a piece that ends with a whole character.
func cut[Text string | []byte](text Text) (piece, rest Text) {
	end := min(len(text), pieceSize)
	for back := end; back < len(text) && back > end-utf8.UTFMax; back-- {
		if utf8.RuneStart(text[back]) {
			return text[:back], text[back:]
		}
	}
	return text[:end], text[end:]
}
