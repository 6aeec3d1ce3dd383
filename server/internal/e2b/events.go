package e2b

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/jsonstream"
)

// event is one line of a cell's answer.
type event = map[string]any

var endOfExecution = line(event{"type": "end_of_execution"})

// resultFields names a result's field for each form of a display. Other forms go in "extra".
var resultFields = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
	"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf",
	"application/json": "json", "application/javascript": "javascript", "e2b/data": "data",
}

// encodedFields does the same for the forms of [cellar.WithJSONForms], which are JSON in a string.
var encodedFields = map[string]string{"text/x-e2b-json": "json", "text/x-e2b-data": "data", "text/x-e2b-chart": "chart"}

func eventOf(output cellar.Output) event {
	if output.Kind == cellar.OutputStdout || output.Kind == cellar.OutputStderr {
		return event{"type": output.Kind, "text": output.Text, "timestamp": time.Now().UnixNano()}
	}
	result, extra := event{"type": "result", "is_main_result": output.Kind == cellar.OutputValue}, event{}
	for mimeType, form := range output.Display {
		if field, known := resultFields[mimeType]; known {
			result[field] = form
		} else if _, encoded := encodedFields[mimeType]; !encoded {
			extra[mimeType] = form
		}
	}
	for mimeType, field := range encodedFields {
		if text := []byte(output.Display.Text(mimeType)); result[field] == nil && json.Valid(text) {
			result[field] = json.RawMessage(text)
		}
	}
	if text, has := result["text"].(string); has {
		result["text"] = unquoted(text)
	}
	if len(extra) > 0 {
		result["extra"] = extra
	}
	return result
}

// unquoted takes the quotes off a string's repr, as E2B does.
func unquoted(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}

func errorEvent(name, value, traceback string) event {
	return event{"type": "error", "name": name, "value": value, "traceback": cmp.Or(traceback, name+": "+value)}
}

// failureNames names the errors of cells that ended without an exception of their own.
var failureNames = map[cellar.Status]string{
	cellar.StatusTimeout: "TimeoutError", cellar.StatusCancelled: "KeyboardInterrupt", cellar.StatusOutOfMemory: "MemoryError",
}

// closingLines says how a cell ended. Cellar's hint goes where code that is written for E2B shows it to a model.
func closingLines(result *cellar.Result) (lines [][]byte) {
	if result.Cell > 0 {
		lines = append(lines, line(event{"type": "number_of_executions", "execution_count": result.Cell}))
	}
	if result.Status != cellar.StatusOK {
		exception := *cmp.Or(result.Error, &cellar.Exception{})
		if exception.Name == "" || result.Status == cellar.StatusTimeout {
			exception.Name, exception.Message = cmp.Or(failureNames[result.Status], "KernelError"), cmp.Or(result.Hint, string(result.Status))
		}
		if result.Hint != "" && exception.Traceback != "" {
			exception.Traceback = strings.TrimRight(exception.Traceback, "\n") + "\n\n" + result.Hint
		}
		lines = append(lines, line(errorEvent(exception.Name, exception.Message, exception.Traceback)))
	} else if lost := result.State != cellar.StateKept || result.DroppedDisplays > 0; lost && result.Hint != "" {
		lines = append(lines, line(eventOf(cellar.Output{Kind: cellar.OutputStderr, Text: result.Hint + "\n"})))
	}
	return append(lines, endOfExecution)
}

// writeLine encodes an event in ASCII, because the JavaScript SDK spoils a character that two reads share.
func writeLine(w io.Writer, e event) error { return jsonstream.Write(asciiWriter{w}, "", e, "\n") }

// line is for an event of ours, which always encodes.
func line(e event) []byte {
	var encoded bytes.Buffer
	_ = writeLine(&encoded, e)
	return encoded.Bytes()
}

// asciiWriter escapes the other characters in JSON. Each write holds whole ones.
type asciiWriter struct{ io.Writer }

func (w asciiWriter) Write(text []byte) (int, error) {
	plain := bytes.IndexFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
	if plain < 0 {
		return w.Writer.Write(text)
	}
	escaped := append(make([]byte, 0, 2*len(text)), text[:plain]...)
	for _, character := range string(text[plain:]) {
		if character < utf8.RuneSelf {
			escaped = append(escaped, byte(character))
			continue
		}
		var units [2]uint16
		for _, unit := range utf16.AppendRune(units[:0], character) {
			const digits = "0123456789abcdef"
			escaped = append(escaped, '\\', 'u', digits[unit>>12], digits[unit>>8&15], digits[unit>>4&15], digits[unit&15])
		}
	}
	_, err := w.Writer.Write(escaped)
	return len(text), err
}
