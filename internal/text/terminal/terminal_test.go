package terminal

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		"é\t語 👩\u200d🔬\r\n": "é\t語 👩\u200d🔬\n",
		"\x1b]0;title\a":    `\x1b]0;title\x07`,
		"a\rb\b\x7f\u009b":  `a\x0db\x08\x7f\x9b`,
		"a\u202eb\u2066":    `a\u202eb\u2066`,
		"\x9b":              "\ufffd",
	} {
		if got := Escape(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
	if got := Line("a\n\tb"); got != `a\x0a\x09b` {
		t.Errorf("a line became %q", got)
	}
}

func TestStream(t *testing.T) {
	for pieces, want := range map[string]string{
		"a,b\r|\nc\r\n":       "a,b\nc\n",
		"\r10%|\r|20%\r\r30%": "10%\n20%\n30%",
		"\x1b|[2J":            `\x1b[2J`,
	} {
		var out strings.Builder
		stream := NewStream(&out)
		for piece := range strings.SplitSeq(pieces, "|") {
			_ = stream.Print(piece)
		}
		if out.String() != want {
			t.Errorf("%q became %q, want %q", pieces, out.String(), want)
		}
	}
	var out strings.Builder
	stream := NewStream(&out)
	_, _, _, _ = stream.Print("a"), stream.PrintLines(""), stream.PrintLines("b"), stream.EndLine()
	_, _ = stream.Print("c"), stream.EndLine()
	if out.String() != "a\nb\nc\n" {
		t.Errorf("lines became %q", out.String())
	}
}

func FuzzJSONIsInertAndUnchanged(f *testing.F) {
	f.Add("a\x1b\x7f\u009b\u202e語\\")
	f.Fuzz(func(t *testing.T, text string) {
		encoded, _ := json.Marshal(text)
		safe := JSON(string(encoded))
		var decoded string
		if err := json.Unmarshal([]byte(safe), &decoded); err != nil || Line(safe) != safe || utf8.ValidString(text) && decoded != text {
			t.Errorf("%q became %q (%v)", text, safe, err)
		}
	})
}
