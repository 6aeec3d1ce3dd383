package agent

import (
	"math/rand/v2"
	"strings"
	"testing"
)

type replyCase struct {
	name, reply, code string
	cutOff            bool
}

func checkReplies(t *testing.T, fences Fences, cases []replyCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			block, found := fences.Extract(c.reply, c.cutOff)
			if block.Code != c.code || found != (c.code != "") {
				t.Fatalf("got %q, want %q", block.Code, c.code)
			}
			if again, _ := fences.Extract(block.Kept, false); again.Code != block.Code || !strings.HasPrefix(block.Kept, block.Before) {
				t.Errorf("the history keeps %q, which reads as %q", block.Kept, again.Code)
			}
		})
	}
}

func TestExtractFindsCodeInMarkdown(t *testing.T) {
	const one = "print(1)"
	checkReplies(t, Fences{}, []replyCase{
		{name: "plain", reply: "Sure.\n```python\nprint(1)\n```\n", code: one},
		{name: "tool_code", reply: "```tool_code\nprint(1)\n```", code: one},
		{name: "short tag", reply: "```py\nprint(1)\n```", code: one},
		{name: "python3", reply: "```python3\nprint(1)\n```", code: one},
		{name: "case and spaces", reply: "``` Python \nprint(1)\n```", code: one},
		{name: "attributes", reply: "```python title=\"a.py\"\nprint(1)\n```", code: one},
		{name: "file name", reply: "```python:main.py\nprint(1)\n```", code: one},
		{name: "braces", reply: "```{python}\nprint(1)\n```", code: one},
		{name: "pandoc", reply: "```{.python .numberLines}\nprint(1)\n```", code: one},
		{name: "tildes", reply: "~~~python\nx = ~~~1\n~~~", code: "x = ~~~1"},
		{name: "long fence", reply: "````python\nprint(1)\n````", code: one},
		{name: "longer closer", reply: "```python\nprint(1)\n`````", code: one},
		{name: "shorter closer", reply: "````python\nprint(1)\n```\nDone.", code: one},
		{name: "byte order mark", reply: "\ufeff~~~python\nprint(1)\n~~~", code: one},
		{name: "CRLF", reply: "```python\r\nx = 1\r\nprint(1)\r\n```\r\n", code: "x = 1\nprint(1)"},
		{name: "opener after prose", reply: "Here: ```python\nprint(1)\n```", code: one},
		{name: "code on the opener's line", reply: "```python import os\nprint(1)\n```", code: "import os\nprint(1)"},
		{name: "all on one line", reply: "```python print(1)```", code: one},
		{name: "closer on the code line", reply: "```python\nprint(1)```", code: one},
		{name: "closer after a comment", reply: "```python\nprint(1) # one```\nThen:\n```python\nprint(2)\n```", code: "print(1) # one"},
		{name: "prose after the closer", reply: "```python\nprint(1)\n``` and that is all", code: one},
		{name: "indented in a list", reply: "1. Run:\n   ```python\n   if 1:\n       print(1)\n   ```", code: "if 1:\n    print(1)"},
		{name: "on a list's own line", reply: "- ```python\n  if 1:\n\n      print(1)\n  ```", code: "if 1:\n\n    print(1)"},
		{name: "indented by tabs", reply: "\t```python\n\tif 1:\n\t\tprint(1)\n\t```", code: "if 1:\n\tprint(1)"},
		{name: "only the fence indented", reply: "  ```python\nif 1:\n  print(1)\n  ```", code: "if 1:\n  print(1)"},
		{name: "only a comment indented", reply: "```python\n    # c\nif 1:\n    print(1)\n```", code: "    # c\nif 1:\n    print(1)"},
		{name: "fence inside a string", reply: "```python\nd = \"\"\"\n```sh\nmake\n```\n\"\"\"\nprint(d)\n```", code: "d = \"\"\"\n```sh\nmake\n```\n\"\"\"\nprint(d)"},
		{name: "bare fence inside a raw string", reply: "```python\nd = r'''\n```\n\\''''\n```", code: "d = r'''\n```\n\\''''"},
		{name: "fence inside a short string", reply: "```python\ns.split(\"```\")\nprint(1)\n```", code: "s.split(\"```\")\nprint(1)"},
		{name: "fence inside a comment", reply: "```python\n# strip ```\nprint(1)\n```", code: "# strip ```\nprint(1)"},
		{name: "quotes inside a comment", reply: "```python\n# it's \"\"\"\nprint(1)\n```\nA \"\"\" b\n```", code: "# it's \"\"\"\nprint(1)"},
		{name: "triple quotes inside a string", reply: "```python\nq = '\"\"\"'\n```\n\"\"\"\n```", code: "q = '\"\"\"'"},
		{name: "string never closed", reply: "```python\nd = \"\"\"a\n```\nIt is 3.", code: "d = \"\"\"a"},
		{name: "apostrophe in a command", reply: "```python\n!echo it's\n```", code: "!echo it's"},
		{name: "first line is not a tag", reply: "```python\nprint(\n  'kept'\n)\n```", code: "print(\n  'kept'\n)"},
		{name: "first line is one word", reply: "```python\ndf\n```", code: "df"},
		{name: "not ASCII", reply: "好:\n```python\nprint('é日本')\n```", code: "print('é日本')"},
		{name: "the first of two", reply: "```python\nprint(1)\n```\n```tool_code\nprint(2)\n```", code: one},
		{name: "after an empty block", reply: "```python\n\n```\n```python\nprint(1)\n```", code: one},
		{name: "data before code", reply: "```yaml\nport: 80\n```\n```python\nprint(1)\n```", code: one},
		{name: "untagged data before code", reply: "See: ```\n42\n```\n```json\n{}```\n```python\nprint(1)\n```", code: one},
		{name: "inline code before code", reply: "```x``` in a ```python block:\n```python\nprint(1)\n```", code: one},
		{name: "draft in reasoning", reply: "<think>\n```python\nprint(0)\n```\n</think>\n```python\nprint(1)\n```", code: one},
		{name: "unfinished draft in reasoning", reply: "<Thinking>```python\n'''</Thinking>```python\nprint(1)\n```", code: one},
		{name: "reasoning with no opener", reply: "Hm.\n```python\nprint(0)\n```\nNo.</think>\n```python\nprint(1)\n```", code: one},
		{name: "unfinished draft with no opener", reply: "```python\nprint(0\n</think>\n```python\nprint(1)\n```", code: one},
		{name: "reasoning tags in code", reply: "```python\ns = '''\n</think>\n<think>'''\n```", code: "s = '''\n</think>\n<think>'''"},
		{name: "reasoning tags in prose", reply: "I strip `<think>` tags.\n```python\nprint(1)\n```\nAnd `</think>` too.", code: one},
		{name: "invented output", reply: "```python\nprint(12*12)\n```\n```tool_output\n150\n```\nIt is 150.", code: "print(12*12)"},
		{name: "invented output for a closer", reply: "```python\nprint(1)\n```tool_output\n1\n```", code: one},
		{name: "half a closer", reply: "```python\nprint(1)\n``", code: one},
		{name: "no closer", reply: "```python\nprint(1)\n", code: one},
		{name: "cut after the block", reply: "```python\nprint(1)\n```\nThis wi", cutOff: true, code: one},

		{name: "cut in the block", reply: "```python\nrows = [1, 2", cutOff: true},
		{name: "cut where the code is valid", reply: "```python\nprint(1)\n``", cutOff: true},
		{name: "cut in a string with a fence", reply: "```python\nd = '''\n```\n", cutOff: true},
		{name: "reasoning never closed", reply: "<think>\n```python\nprint(0)\n```"},
		{name: "only a draft", reply: "```python\nprint(0)\n```\n</think>\nIt is 0."},
		{name: "no tag", reply: "It printed:\n```\n42\n```"},
		{name: "prose", reply: "Use `print(1)`."},
		{name: "inline", reply: "Write ```python print(1)``` there."},
		{name: "another language", reply: "```pythonic\nx\n```\n```pycon\n>>> 1\n```\n```bash\nls\n```"},
		{name: "example in Markdown", reply: "````markdown\n```python\nprint(0)\n```\n````"},
		{name: "examples in Markdown with equal fences", reply: "```md\n```python\nprint(0)\n```\n```python\nprint(0)\n```\n```"},
		{name: "quotation", reply: "The file says:\n> ```python\n> print(0)\n> ```"},
		{name: "only an opener", reply: "```python"},
		{name: "empty"},
	})
}

func TestExtractTakesOtherDelimiters(t *testing.T) {
	const one = "print(1)"
	checkReplies(t, Fences{Code: []Delimiters{{"<code>", "</code>"}, {"BEGIN\n", "\nEND"}, {"@@", "@@"}}}, []replyCase{
		{name: "inline", reply: "So <code>print(1)</code> 1", code: one},
		{name: "indented", reply: "<code>\n  if 1:\n    x\n</code>", code: "if 1:\n  x"},
		{name: "the earliest pair", reply: "@@print(1)@@ <code>print(2)</code>", code: one},
		{name: "closer in a string", reply: "<code>print('</code>')</code>", code: "print('</code>')"},
		{name: "closer after a comment", reply: "<code>x # c</code>\nThen <code>y</code>", code: "x # c"},
		{name: "fence within", reply: "<code>\n```python\nprint(1)\n```\n</code>", code: one},
		{name: "half a closer", reply: "<code>\nprint(1)</co", code: one},
		{name: "mentioned first", reply: "In `<code>` or a <code> tag: <code>print(1)</code>", code: one},
		{name: "words on lines of their own", reply: "We BEGIN so:\nBEGIN\nx = END\nEND", code: "x = END"},
		{name: "only mentioned", reply: "The <code> tag marks code."},
		{name: "within data", reply: "```html\n<code>x</code>\n```"},
		{name: "the default is off", reply: "```python\nprint(1)\n```"},
		{name: "cut", reply: "<code>\nprint(1)", cutOff: true},
	})
}

func TestExtractKeepsTheReplyUpToTheBlock(t *testing.T) {
	for reply, want := range map[string]string{
		"A\n```py\nx\n```\n```tool_output\n150\n```": "A\n```py\nx\n```",
		"A\n```py\nx\n``": "A\n```py\nx\n```",
	} {
		if block, _ := (Fences{}).Extract(reply, false); block.Kept != want || block.Before != "A\n" {
			t.Errorf("%q gave %+v", reply, block)
		}
	}
}

var fragments = []string{
	"```", "`", "~~~", "python", "tool_output", "\n", "\n", "\r\n", " ", "'''", `"`, `\`, "#", "x", "é", "> ", "- ", "{",
	"<code>", "</code>", "<think>", "</think>", "<out>", "</OUT>", "</", "@@", "@",
}

func jumble(random *rand.Rand) string {
	var text strings.Builder
	for range random.IntN(30) {
		text.WriteString(fragments[random.IntN(len(fragments))])
	}
	return text.String()
}

var mixed = Fences{Code: []Delimiters{{"```python\n", "\n```"}, {"<code>", "</code>"}}}

func TestOutputCannotBreakOutOfItsDelimiters(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, fences := range []Fences{{}, {Code: mixed.Code, Result: Delimiters{"<out>", "</out>"}}, {Result: Delimiters{"@@", "@@"}}} {
		result := fences.withDefaults().Result
		closer := strings.TrimSpace(result.Close)
		for range 3000 {
			wrapped := fences.Wrap(jumble(random))
			inside := strings.ToLower(wrapped[len(result.Open):])
			// Tildes are left alone: they close nothing here, and tracebacks are full of them.
			if _, found := fences.Extract(strings.ReplaceAll(wrapped, "~", "-"), false); found || strings.Index(inside, closer) != len(inside)-len(closer) {
				t.Fatalf("broke out: %q", wrapped)
			}
		}
	}
	if got := (Fences{}).Wrap("a `b` c"); got != "```tool_output\na `b` c\n```" {
		t.Errorf("harmless text became %q", got)
	}
	if got := (Fences{}).Wrap(strings.Repeat("`", maxResultText)); len(got) > maxResultText+32 {
		t.Errorf("escapes grew a result to %d bytes", len(got))
	}
}

func TestUnusableDelimitersAreRefused(t *testing.T) {
	for _, fences := range []Fences{{Code: []Delimiters{{"<code>", ""}}}, {Result: Delimiters{"[", "]"}}, {Result: Delimiters{"```python", "```"}}} {
		if fences.Validate() == nil {
			t.Errorf("%+v was accepted", fences)
		}
	}
}

// Linear time shows as the same throughput at both sizes.
func BenchmarkExtract(b *testing.B) {
	for name, unit := range map[string]string{
		"openers": "```python\n", "empty": "```python\n```\n", "inline": "```a``` ", "ticks": "`", "tags": "<code></code>", "unclosed": "a <code>",
		"strings": "```python\n'''\n```\n", "comments": "x ```python\n# ```\n", "spaces": "</think> ", "nested": "```md\n", "braces": "```{ {",
	} {
		for label, size := range map[string]int{"64KiB": 64 << 10, "4MiB": 4 << 20} {
			reply := strings.Repeat(unit, size/len(unit))
			b.Run(name+"/"+label, func(b *testing.B) {
				b.SetBytes(int64(len(reply)))
				for b.Loop() {
					mixed.Extract(reply, false)
				}
			})
		}
	}
}
