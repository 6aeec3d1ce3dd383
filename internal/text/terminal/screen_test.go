package terminal

import (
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
