package clip

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestABufferKeepsWhatMiddleKeeps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		buffer, whole := Buffer{Limit: 64 + random.IntN(100)}, ""
		for range random.IntN(12) {
			piece := strings.Repeat([]string{"a", "é", "語", "🦉"}[random.IntN(4)], random.IntN(1<<random.IntN(8)))
			buffer.Add(piece)
			whole += piece
		}
		kept, cut := Middle(whole, buffer.Limit)
		if got, gotCut := buffer.Text(); got != kept || gotCut != cut {
			t.Fatalf("of %q, the buffer keeps %q and Middle %q", whole, got, kept)
		}
		head, tail, marked := strings.Cut(kept, fmt.Sprintf("\n[... %d bytes cut ...]\n", cut))
		if len(kept) > buffer.Limit || !utf8.ValidString(kept) || marked != (len(whole) > buffer.Limit) ||
			!strings.HasPrefix(whole, head) || !strings.HasSuffix(whole, tail) || len(head)+int(cut)+len(tail) != len(whole) {
			t.Fatalf("within %d, %q became %q", buffer.Limit, whole, kept)
		}
	}
}

func TestABufferStaysSmall(t *testing.T) {
	buffer := Buffer{Limit: 1000}
	for range 10_000 {
		buffer.Add(strings.Repeat("x", 499))
		if held := len(buffer.head) + len(buffer.tail); held > 2100 {
			t.Fatalf("it holds %d bytes", held)
		}
	}
}

func FuzzDecodingDoesNotDependOnThePieces(f *testing.F) {
	for _, seed := range []string{"a🦉é語", "\xff\xc3(", "\xf0\x9f\xa6", "\xed\xa0\x80", "\x80\x80\x80\x80\xe8"} {
		for size := range uint8(4) {
			f.Add(seed, size)
		}
	}
	f.Fuzz(func(t *testing.T, stream string, size uint8) {
		var decoder Decoder
		got := ""
		for rest := stream; rest != ""; {
			end := min(int(size)+1, len(rest))
			got += decoder.Decode(rest[:end])
			rest = rest[end:]
		}
		if got += decoder.Flush(); got != string([]rune(stream)) {
			t.Errorf("%q became %q", stream, got)
		}
	})
}
