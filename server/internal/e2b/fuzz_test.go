package e2b

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"path"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// isExplained reports whether an error is one that a client is told as its own fault.
func isExplained(err error) bool { return api.ProblemOf(err).Code != api.Internal }

// FuzzFrames checks that the messages that are read, framed again, are the input up to its first fault.
func FuzzFrames(f *testing.F) {
	f.Fuzz(func(t *testing.T, input []byte) {
		const limit = 256
		reader := bytes.NewReader(input)
		var again []byte
		for {
			message, err := readFrame(reader, limit)
			if err != nil {
				if whole := len(again) == len(input); errors.Is(err, io.EOF) != whole || !whole && !isExplained(err) {
					t.Fatalf("after %d bytes of %q: %v", len(again), input, err)
				}
				return
			}
			again = append(binary.BigEndian.AppendUint32(append(again, 0), uint32(len(message))), message...)
			if len(message) > limit || !bytes.HasPrefix(input, again) {
				t.Fatalf("read %q from %q", message, input)
			}
			if err := parse(message, &processRequest{}); err != nil && !isExplained(err) {
				t.Fatal(err)
			}
		}
	})
}

// FuzzForms checks that a form that is accepted has no file that was cut short.
func FuzzForms(f *testing.F) {
	f.Fuzz(func(t *testing.T, body []byte) {
		err := eachFilePart(bytes.NewReader(body), "b", func(name string, part io.Reader) error {
			if resolved := absolute(name); !path.IsAbs(resolved) || path.Clean(resolved) != resolved {
				t.Fatalf("%q became %q", name, resolved)
			}
			content, err := io.ReadAll(part)
			if err != nil {
				return web.Malformed(err)
			}
			if !bytes.Contains(body, append(content, "\r\n--b"...)) && !bytes.Contains(body, append(content, "\n--b"...)) {
				t.Fatalf("%q has no whole file %q", body, content)
			}
			return nil
		})
		if err != nil && !isExplained(err) {
			t.Fatal(err)
		}
	})
}

// FuzzEvents checks that whatever a guest displays becomes one line of JSON in ASCII, with its text kept.
func FuzzEvents(f *testing.F) {
	f.Fuzz(func(t *testing.T, text, data string) {
		encoded := line(eventOf(cellar.Output{Kind: cellar.OutputValue, Display: cellar.Display{"text/html": text, "text/plain": text, "text/x-e2b-data": data}}))
		body, ended := bytes.CutSuffix(encoded, []byte("\n"))
		if !ended || bytes.ContainsFunc(body, func(r rune) bool { return r < ' ' || r >= utf8.RuneSelf }) {
			t.Fatalf("%q is not one line of ASCII", encoded)
		}
		var got struct{ Type, HTML string }
		err := json.Unmarshal(body, &got)
		if err != nil && strings.Contains(err.Error(), "max depth") {
			return
		}
		if err != nil || got.Type != "result" || got.HTML != string([]rune(text)) {
			t.Fatalf("%q became %q: %v", text, encoded, err)
		}
	})
}

// FuzzListQueries checks that a page is within its limit, and that a filter as the SDKs encode it comes back.
func FuzzListQueries(f *testing.F) {
	f.Fuzz(func(t *testing.T, query, value string) {
		values, _ := url.ParseQuery(query)
		if q, err := parseListQuery(values, maxPage); err != nil && !isExplained(err) || err == nil && (q.limit < 1 || q.limit > maxPage) {
			t.Fatalf("%q gave %+v, %v", query, q, err)
		}
		once := url.PathEscape(value)
		if filter, err := parseMetadataFilter(url.Values{once: {once}}.Encode()); err != nil || len(filter) != 1 || filter[value] != value {
			t.Fatalf("%q came back as %q, %v", value, filter, err)
		}
	})
}
