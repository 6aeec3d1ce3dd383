package terminal

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestRender(t *testing.T) {
	for _, c := range [][3]string{
		{"plain text", "a\tb \n\n", "a\tb \n\n"},
		{"Windows lines", "a\r\nb\r\n", "a\nb\n"},
		{"a counter", "start\n\rstep 10\rstep 9\r\nend", "start\nstep 9\nend"},
		{"a counter that returns last", "1\r2\r", "2"},
		{"a bar that is erased", "\r50%\r   \rdone", "done"},
		{"backspaces", "1/2 é\b\b\b\b\b2/2", "2/2"},
		{"colours", "\x1b[1;31mFAILED\x1b[0m \x1b[38:5:1mx\x1b(B\x1b[m\a", "FAILED x"},
		{"grep's colours", "a\x1b[01;31m\x1b[Kb\x1b[m\x1b[Kc", "abc"},
		{"a link and a title", "\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\ \x1b]0;title\ax", "link x"},
		{"a title that is not closed", "\x1b]0;title\nkept", "\nkept"},
		{"nested bars", "\rout 0\n\rin 0\x1b[A\n\rin 1\x1b[A\rout 1\n", "out 1\nin 1"},
		{"a live panel", "\x1b[?25la\nb\r\x1b[2K\x1b[1A\x1b[2Kc\nd\x1b[?25h", "c\nd"},
		{"a spinner", "-\x1b[1G\x1b[0K|\x1b[1G\x1b[0Kok", "ok"},
		{"a cleared screen", "a\nb\x1b[H\x1b[2Jc", "c"},
		{"moves past the edges", "a\x1b[99999999999999999999A\x1b[99B\x1b[99D", "a"},
		{"codes that are cut short", "a\x1b[3\né\x1bé\x1b", "a\néé"},
	} {
		if got := Render(c[1]); got != c[2] {
			t.Errorf("%s: got %q, want %q", c[0], got, c[2])
		}
	}
}

func TestRenderLeavesValidTextWithoutCodes(t *testing.T) {
	pieces := strings.Split("\x1b,\x1b[,\x1b],\r,\n,\b,\a,A,B,D,J,K,G,2,-,;,é,x,\\", ",")
	random := rand.New(rand.NewPCG(1, 2))
	for range 20_000 {
		text := ""
		for range random.IntN(16) {
			text += pieces[random.IntN(len(pieces))]
		}
		if got := Render(text); strings.ContainsAny(got, "\x1b\r\b\a") || !utf8.ValidString(got) || len(got) > len(text) {
			t.Fatalf("%q became %q", text, got)
		}
	}
}
