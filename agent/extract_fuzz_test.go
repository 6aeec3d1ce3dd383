package agent

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

var fuzzedFences = []Fences{
	{},
	{Code: mixed.Code, Result: Delimiters{"<out>", "</out>"}},
	{Code: []Delimiters{{"BEGIN\n", "\nEND"}, {"@@", "@@"}}, Result: Delimiters{"[[", "]]"}},
}

func withoutSpace(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return -1
		}
		return r
	}, text)
}

func FuzzExtract(f *testing.F) {
	for i, reply := range []string{
		"Sure.\n```python\nprint(1)\n```\n```tool_output\n1\n```", "<think>\n<code>0</code>\n</think>\n<code>\n```py\nx\n```\n</code>", "BEGIN\n  x = '''\nEND\n'''\nEN",
		"- ~~~{.python}\r\n  x # ~~~\r\n  ~~~", "````md\n```python\nx\n```\n````\n> <code>y</code>\n```python z```", "@@x # @@\n@@",
	} {
		f.Add(reply, uint8(i), uint8(i))
	}
	f.Fuzz(checkExtract)
}

// Random bytes seldom spell a delimiter.
func TestExtractOnJumbledMarkup(t *testing.T) {
	random, blocks := rand.New(rand.NewPCG(1, 2)), 0
	for range 20000 {
		reply := jumble(random)
		checkExtract(t, reply, uint8(random.IntN(3)), uint8(random.IntN(8)))
		if _, found := mixed.Extract(reply, false); found {
			blocks++
		}
	}
	if blocks < 500 {
		t.Errorf("only %d replies had code", blocks)
	}
}

func checkExtract(t *testing.T, reply string, kind, pieceSize uint8) {
	if !utf8.ValidString(reply) { // providers send JSON
		return
	}
	fences := fuzzedFences[int(kind)%len(fuzzedFences)]
	block, found := fences.Extract(reply, false)
	if found != (block != Block{}) || found && block.Code == "" {
		t.Fatalf("found is %v for %+v", found, block)
	}

	// What is shown while the reply streams is the prose, and no more.
	gate, shown, prose := proseGate{openers: fences.openers()}, "", reply
	for rest := reply; rest != ""; {
		n := min(len(rest), 1+int(pieceSize))
		shown, rest = shown+gate.pass(rest[:n]), rest[n:]
	}
	if found {
		prose = block.Before
	}
	if shown += gate.rest(prose); shown != prose {
		t.Errorf("showed %q, want %q", shown, prose)
	}

	// A reply that was cut off never runs code whose block had to be closed for it.
	if cut, ok := fences.Extract(reply, true); ok && !strings.HasPrefix(reply, cut.Kept) {
		t.Errorf("cut off, it runs %+v", cut)
	}
	if !found {
		return
	}
	if !strings.HasPrefix(reply, block.Before) || !strings.HasPrefix(block.Kept, block.Before) || !utf8.ValidString(block.Code) || !utf8.ValidString(block.Kept) {
		t.Fatalf("the block is not of the reply: %+v", block)
	}
	// The code is one stretch of what the model wrote, and the history shows it.
	for _, text := range []string{reply, block.Kept} {
		if !strings.Contains(withoutSpace(text[len(block.Before):]), withoutSpace(block.Code)) {
			t.Errorf("%q lacks the code %q", text, block.Code)
		}
	}
	// The parts of the history's message join up to what is kept.
	half := len(reply) / 2
	if kept := (Message{Parts: replaceText([]Part{{Text: reply[:half]}, {Text: reply[half:]}}, block.Kept)}).Text(); kept != block.Kept {
		t.Errorf("the history has %q, want %q", kept, block.Kept)
	}
}

// Output can neither end its own block nor, when a model repeats it, be taken for code.
func FuzzWrap(f *testing.F) {
	for i, output := range []string{"```\n```python\nx\n```", "</OUT><code>x</code>", "]]]\nBEGIN\nx\nEND @@@x@@", "``\\`~~~py\nx\n~~~"} {
		f.Add(output, uint8(i))
	}
	f.Fuzz(func(t *testing.T, output string, kind uint8) {
		fences := fuzzedFences[int(kind)%len(fuzzedFences)]
		result := fences.withDefaults().Result
		wrapped, closer := fences.Wrap(output), strings.TrimSpace(result.Close)
		inside := strings.ToLower(wrapped[len(result.Open):])
		if strings.Index(inside, closer) != len(inside)-len(closer) || len(wrapped) > maxResultText+2*maxDelimiterSize {
			t.Errorf("broke out: %q", wrapped)
		}
		// Tildes are left alone, as tracebacks are full of them.
		if block, found := fences.Extract(strings.ReplaceAll(wrapped, "~", "-"), false); found {
			t.Errorf("%q holds the code %q", wrapped, block.Code)
		}
	})
}
