package agent

import (
	"regexp"
	"slices"
	"strings"
)

// Block is the first block of code in a reply.
type Block struct {
	// Code is the source to run, with Unix line ends and no common indent.
	Code string
	// Before is the text that precedes the block.
	Before string
	// Kept is the reply for the history: it ends with the block, which is closed
	// if it was not. What the model wrote after it, it wrote without the result.
	Kept string
}

// Extract finds the first block of code in a reply, in linear time. It passes
// over reasoning, quotations, empty blocks and blocks in other languages. A
// block with no end counts, unless cutOff says that a limit on tokens ended the reply.
func (f Fences) Extract(reply string, cutOff bool) (Block, bool) {
	p := proseScanner{text: reply, cutOff: cutOff, cursor: cursor{lineIsBlank: true}}
	for _, pair := range f.withDefaults().Code {
		open := strings.TrimSpace(pair.Open)
		if n := fenceLength(open); n > 0 && fenceLength(strings.TrimSpace(pair.Close)) > 0 {
			tag, _ := splitInfo(open[n:])
			p.tags = append(p.tags, tag)
		} else if open != "" && strings.TrimSpace(pair.Close) != "" {
			p.literals = append(p.literals, pair)
		}
	}
	p.scan()
	return p.block, p.block.Code != ""
}

const minFence = 3

var (
	pythonTags    = []string{"py", "py3", "python3", "ipython", "ipython3"}
	reasoningTags = []string{"think", "thinking", "thought", "reasoning"}
	listMarker    = regexp.MustCompile(`^[ \t]*([-*+]|\d+[.)])[ \t]+$`)
	// What follows a tag is either attributes or, from a hasty model, the code's first line.
	attributes = regexp.MustCompile(`^(\{.*\}|(title|file|filename|name|id|linenums|hl_lines)=.*|[\w./-]*)$`)
)

// cursor is a place in a text, and what is known of its line.
type cursor struct {
	at          int
	lineStart   int
	lineIsBlank bool // up to at
	lineIsQuote bool
}

func (c *cursor) advance(text string, to int) {
	for ; c.at < min(to, len(text)); c.at++ {
		switch b := text[c.at]; {
		case b == '\n':
			c.lineStart, c.lineIsBlank, c.lineIsQuote = c.at+1, true, false
		case b == '>' && c.lineIsBlank:
			c.lineIsBlank, c.lineIsQuote = false, true
		case b != ' ' && b != '\t':
			c.lineIsBlank = false
		}
	}
}

// proseScanner walks the text outside blocks. No step goes back.
type proseScanner struct {
	cursor
	text     string
	cutOff   bool
	tags     []string
	literals []Delimiters

	sawReasoning bool
	block        Block
}

func (p *proseScanner) skipTo(to int) { p.advance(p.text, to) }

func (p *proseScanner) scan() {
	if strings.HasPrefix(p.text, "\ufeff") {
		p.at = len("\ufeff")
	}
	// The scan goes on past a block only because a late </think> can show it to be a draft.
	for p.at < len(p.text) && (p.block.Code == "" || !p.sawReasoning) {
		if !p.literalBlock() && !p.reasoning() && !p.fencedBlock() {
			p.skipTo(p.at + 1)
		}
	}
}

func (p *proseScanner) reasoning() bool {
	rest := p.text[p.at:]
	if tag := reasoningTag(rest, "<"); tag != "" && p.lineIsBlank {
		p.sawReasoning = true
		closer := "</" + tag + ">"
		if end := strings.Index(rest, closer); end >= 0 {
			p.skipTo(p.at + end + len(closer))
			p.lineIsBlank = true
		} else {
			p.skipTo(len(p.text))
		}
		return true
	}
	// Some chat templates write the opening tag themselves, so that the reply has only the closing one.
	if tag := reasoningTag(rest, "</"); tag != "" && !p.sawReasoning && (p.lineIsBlank || endsLine(rest[len(tag)+3:])) {
		p.sawReasoning, p.block = true, Block{}
		p.skipTo(p.at + len(tag) + 3)
		p.lineIsBlank = true
		return true
	}
	return false
}

// reasoningTag returns the name of the tag that text starts with, as written, or "".
func reasoningTag(text, bracket string) string {
	if text, ok := strings.CutPrefix(text, bracket); ok {
		for _, tag := range reasoningTags {
			if hasPrefixFold(text, tag) && strings.HasPrefix(text[len(tag):], ">") {
				return text[:len(tag)]
			}
		}
	}
	return ""
}

func (p *proseScanner) literalBlock() bool {
	for _, pair := range p.literals {
		open := strings.TrimSpace(pair.Open)
		rest, ok := strings.CutPrefix(p.text[p.at:], open)
		isMention := p.at > 0 && p.text[p.at-1] == '`'
		if !ok || isMention || p.lineIsQuote || strings.HasSuffix(pair.Open, "\n") && !endsLine(rest) {
			continue
		}
		ending := ending{opener: open, closer: strings.TrimSpace(pair.Close), ownLine: strings.HasPrefix(pair.Close, "\n")}
		p.take(p.at+len(open), ending, p.lineIsBlank || endsLine(rest))
		return true
	}
	return false
}

func (p *proseScanner) fencedBlock() bool {
	n := fenceLength(p.text[p.at:])
	if n == 0 {
		return false
	}
	fence, infoStart := p.text[p.at:p.at+n], p.at+n
	startsLine := p.lineIsBlank || p.at-p.lineStart < 32 && listMarker.MatchString(p.text[p.lineStart:p.at])
	if fence[0] == '~' && !startsLine {
		p.skipTo(infoStart)
		return true
	}
	infoEnd := len(p.text)
	if i := strings.IndexAny(p.text[infoStart:], "`\n"); i >= 0 {
		infoEnd = infoStart + i
	}
	tag, rest := splitInfo(p.text[infoStart:infoEnd])
	isCode := !p.lineIsQuote && slices.Contains(p.tags, tag)
	isInline := strings.HasPrefix(p.text[infoEnd:], "`")
	ending := ending{closer: fence, isFence: true, ownLine: fence[0] == '~'}
	switch {
	case isCode && startsLine && rest != "" && (isInline || !attributes.MatchString(strings.TrimSpace(rest))):
		p.take(infoEnd-len(rest), ending, !isInline)
	case isInline:
		p.skipTo(infoEnd + runLength(p.text[infoEnd:]))
	case !startsLine && strings.TrimSpace(rest) != "": // prose about fences
		p.skipTo(infoStart)
	case isCode:
		p.take(infoEnd, ending, true)
	default:
		p.skipTo(endOfData(p.text, infoEnd, fence))
	}
	return true
}

// take reads the block that opens at the cursor, and keeps it if it is the first with any code.
func (p *proseScanner) take(codeStart int, ending ending, mayBeOpen bool) {
	span := scanCode(p.text, codeStart, ending)
	runs := span.kind == spanClosed || (span.kind == spanGuessed || span.kind == spanOpen && mayBeOpen) && !p.cutOff
	if runs && p.block.Code == "" {
		source, kept := p.text[codeStart:span.codeEnd], p.text[:span.end]
		if span.kind == spanOpen {
			source = withoutHalfCloser(source, ending.closer)
		}
		if code := cleanCode(source, ending.isFence); code != "" {
			if span.kind == spanOpen {
				kept = p.text[:codeStart+len(source)] + "\n" + ending.closer
			}
			p.block = Block{Code: code, Before: p.text[:p.at], Kept: kept}
		}
	}
	if span.kind == spanGuessed { // its scan ran past the end, and must not be repeated
		span.end = len(p.text)
	}
	p.skipTo(span.end)
}

// endOfData returns the end of a block that is not code. Blocks within it, as in a Markdown example, are part of it.
func endOfData(text string, at int, fence string) int {
	depth := 1
	for line := range strings.Lines(text[at:]) {
		at += len(line)
		line = strings.Trim(line, " \t\r\n>")
		info := strings.TrimLeft(line, fence[:1])
		switch {
		case strings.HasPrefix(line, fence) && info != "":
			if !strings.Contains(info, fence) && isLetter(strings.TrimSpace(info)[0]) {
				depth++
			}
		case strings.HasSuffix(line, fence) && (info == "" || fence[0] == '`'):
			depth--
		}
		if depth == 0 {
			break
		}
	}
	return at
}

// splitInfo returns the language that a fence names, and what follows it.
func splitInfo(info string) (tag, rest string) {
	info = strings.TrimLeft(info, " \t")
	if braced, ok := strings.CutPrefix(info, "{"); ok { // {python}, {.python}, {python, echo=FALSE}
		tag, _ = splitInfo(strings.TrimLeft(braced, "{. \t"))
		return tag, ""
	}
	end := strings.IndexAny(info, " \t\r:,{}")
	if end < 0 {
		end = len(info)
	}
	tag, rest = strings.ToLower(info[:end]), strings.TrimLeft(info[end:], " \t\r:,")
	if slices.Contains(pythonTags, tag) {
		tag = "python"
	}
	return tag, rest
}

// fenceLength returns the length of the Markdown fence that text starts with, or 0.
func fenceLength(text string) int {
	if !strings.HasPrefix(text, "```") && !strings.HasPrefix(text, "~~~") {
		return 0
	}
	return runLength(text)
}

func runLength(text string) int { return len(text) - len(strings.TrimLeft(text, text[:1])) }

func endsLine(rest string) bool {
	rest = strings.TrimLeft(rest, " \t\r")
	return rest == "" || rest[0] == '\n'
}

func isLetter(b byte) bool { return b|0x20 >= 'a' && b|0x20 <= 'z' }
