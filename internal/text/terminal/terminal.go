// Package terminal makes untrusted text safe to print.
package terminal

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Escape writes control characters as visible escapes, so that text cannot move
// the cursor, change the title or reorder a line. Newlines and tabs stay, and a
// carriage return before a newline is dropped.
func Escape(text string) string {
	return escape(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t")
}

// Line is [Escape] for a name or a message that must stay on one line.
func Line(text string) string { return escape(text, "") }

func escape(text, keep string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case reorders(r):
			fmt.Fprintf(&out, `\u%04x`, r)
		case unicode.IsControl(r) && !strings.ContainsRune(keep, r):
			fmt.Fprintf(&out, `\x%02x`, r)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}

// JSON escapes, in encoded JSON, the characters that an encoder leaves and a
// terminal acts on. The value stays the same.
func JSON(encoded string) string {
	var out strings.Builder
	for {
		at := strings.IndexFunc(encoded, func(r rune) bool { return r >= 0x7f && (unicode.IsControl(r) || reorders(r)) })
		if at < 0 {
			return out.String() + encoded
		}
		r, size := utf8.DecodeRuneInString(encoded[at:])
		fmt.Fprintf(&out, `%s\u%04x`, encoded[:at], r)
		encoded = encoded[at+size:]
	}
}

func reorders(r rune) bool { return r >= 0x202a && r <= 0x202e || r >= 0x2066 && r <= 0x2069 }
