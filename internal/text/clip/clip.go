// Package clip bounds text: it decodes a byte stream as UTF-8, and keeps the
// head and the tail of what is too long.
package clip

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/text/terminal"
)

// markerRoom is set aside for the line that marks a cut.
const markerRoom = 48

// Middle cuts the middle out of valid UTF-8 text so that it fits in limit
// bytes, marks the place, and counts the bytes cut.
func Middle(text string, limit int) (kept string, cut int64) {
	if len(text) <= limit {
		return text, 0
	}
	return join(text, text, int64(len(text)), limit)
}

// join keeps the start of head and the end of tail, which are the two ends of total bytes.
func join(head, tail string, total int64, limit int) (string, int64) {
	end, start := cutPoints(head, tail, limit)
	cut := total - int64(end+len(tail)-start)
	return head[:end] + marker(cut) + tail[start:], cut
}

func marker(cut int64) string { return fmt.Sprintf("\n[... %d bytes cut ...]\n", cut) }

// cutPoints returns where the kept part of head ends, and where that of tail starts.
func cutPoints(head, tail string, limit int) (end, start int) {
	half := max(0, limit-markerRoom) / 2
	end, start = half, len(tail)-half
	for end > 0 && !utf8.RuneStart(head[end]) {
		end--
	}
	for start < len(tail) && !utf8.RuneStart(tail[start]) {
		start++
	}
	return end, start
}

// Buffer is [Middle] for text that comes in pieces. It holds at most about twice Limit.
type Buffer struct {
	Limit int
	head  []byte
	tail  []byte
	total int64
}

// Add appends valid UTF-8 text.
func (b *Buffer) Add(text string) {
	b.total += int64(len(text))
	half := b.Limit/2 + 1
	room := min(half-len(b.head), len(text))
	b.head = append(b.head, text[:room]...)
	text = text[room:]
	if len(text) >= half {
		b.tail, text = b.tail[:0], text[len(text)-half:]
	} else if len(b.tail) > 2*half {
		b.tail = b.tail[:copy(b.tail, b.tail[len(b.tail)-half:])]
	}
	b.tail = append(b.tail, text...)
}

// AddPrinted is Add for a program's output, in which a progress bar must not push out the other lines.
// In place of a first cut, it drops what has been drawn over, if that frees half of Limit.
// It returns how many bytes that took, and moves offsets, which are earlier values of Len, to match.
func (b *Buffer) AddPrinted(text string, offsets []int64) (dropped int64) {
	if limit := int64(b.Limit); b.total > limit || b.total+int64(len(text)) <= limit {
		b.Add(text)
		return 0
	}
	whole := string(b.head) + string(b.tail) + text
	var shown strings.Builder
	moved, done := make([]int64, len(offsets)), 0
	for i, offset := range offsets {
		shown.WriteString(terminal.Render(whole[done:offset]))
		moved[i], done = int64(shown.Len()), int(offset)
	}
	last := max(done, strings.LastIndexAny(whole, "\r\n")) // what follows may end in half an escape code
	shown.WriteString(terminal.Render(whole[done:last]) + whole[last:])
	if shown.Len() > b.Limit/2 {
		b.Add(text)
		return 0
	}
	copy(offsets, moved)
	*b = Buffer{Limit: b.Limit}
	b.Add(shown.String())
	return int64(len(whole) - shown.Len())
}

// Lower lowers Limit, unless some of the text has been cut already.
func (b *Buffer) Lower(limit int) {
	if text, cut := b.Text(); cut == 0 && limit < b.Limit {
		*b = Buffer{Limit: limit}
		b.Add(text)
	}
}

// Text returns what was added, within Limit, and the bytes cut.
func (b *Buffer) Text() (kept string, cut int64) {
	if b.total <= int64(b.Limit) {
		return string(b.head) + string(b.tail), 0
	}
	return join(string(b.head), string(b.tail), b.total, b.Limit)
}

// Len returns how many bytes have been added.
func (b *Buffer) Len() int64 { return b.total }

// Places turns earlier values of Len into places in Text. One in the part that was cut goes after the marker.
func (b *Buffer) Places(offsets []int64) []int {
	head, cut := b.total, int64(0)
	if b.total > int64(b.Limit) {
		end, start := cutPoints(string(b.head), string(b.tail), b.Limit)
		head, cut = int64(end), b.total-int64(end+len(b.tail)-start)
	}
	places := make([]int, len(offsets))
	for i, offset := range offsets {
		if offset > head {
			offset = max(head, offset-cut) + int64(len(marker(cut)))
		}
		places[i] = int(offset)
	}
	return places
}

// Decoder turns pieces of a byte stream into valid UTF-8. It holds back a
// character that a piece ends in the middle of, and marks each bad byte with U+FFFD.
type Decoder struct{ held string }

// Decode returns the text that is complete so far.
func (d *Decoder) Decode(piece string) string {
	text := d.held + piece
	d.held = ""
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax+1); i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				text, d.held = text[:i], strings.Clone(text[i:])
			}
			break
		}
	}
	return markBadBytes(text)
}

// Flush returns what is still held when the stream ends.
func (d *Decoder) Flush() string {
	text := d.held
	d.held = ""
	return markBadBytes(text)
}

func markBadBytes(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return string([]rune(text))
}
