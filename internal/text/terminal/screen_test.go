package terminal

import (
	"regexp"
	"strings"
	"testing"
)

func TestAScreenDrawsButSetsNoClipboard(t *testing.T) {
	var out strings.Builder
	screen := Screen{Out: &out}
	for _, r := range "\x1b[2Jé\x1b]52;c;eA==\x07a\x1bPq\x1b\\b\u009dc\x1b\x00]d\r\n" {
		screen.Show(string(r))
	}
	if want := "\x1b[2Jéabc]d\r\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func FuzzScreen(f *testing.F) {
	f.Add("\x1b]52;c;eA==\x07a\x1b\x1bPq\x1b\\b\u009dc\x1b\x00]d\x1b[2J\x1b[9A\bé\r")
	forbidden := regexp.MustCompile(`\x1b($|[^ -~]|[\]P_^Xk])|[\x{80}-\x{9f}]`)
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "")
		var out strings.Builder
		if (&Screen{Out: &out}).Show(text); forbidden.MatchString(out.String()) {
			t.Errorf("%q was shown as %q", text, out.String())
		}
		if left := Render(text); len(left) > len(text) || strings.ContainsAny(left, "\r\b\a\x1b") {
			t.Errorf("%q was rendered as %q", text, left)
		}
	})
}
