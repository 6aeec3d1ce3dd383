package agent

import (
	"context"
	"strings"
)

func (r *run) fencesTurn(ctx context.Context) error {
	request := r.request(r.Fences.Instruction() + "\n\nHow your code runs: " + r.facts().Describe())
	gate := proseGate{openers: r.Fences.openers()}
	reply, err := r.generate(ctx, request, func(part Part) { r.emitText(gate.pass(part.Text)) })
	if err != nil {
		return err
	}
	reply.Message.dropCalls()
	text := reply.Message.Text()
	block, found := r.Fences.Extract(text, reply.Finish == FinishCutOff)
	if !found || reply.Finish == FinishBlocked || reply.Finish == FinishMalformed {
		r.emitText(gate.rest(text))
		r.conclude(reply)
		return nil
	}
	r.emitText(gate.rest(block.Before))
	reply.Message.Parts = replaceText(reply.Message.Parts, block.Kept)
	r.conversation.addReply(reply.Message)
	outcome, err := r.attempt(ctx, Code{Source: block.Code})
	r.conversation.tell(append([]Part{{Text: r.Fences.Wrap(outcome.text)}}, outcome.images...)...)
	return err
}

// replaceText shares text among the parts that had text, as it was shared
// before, and drops what comes after it.
func replaceText(parts []Part, text string) []Part {
	last := 0
	for i := range parts {
		if parts[i].Text == "" {
			continue
		}
		size := min(len(parts[i].Text), len(text))
		parts[i].Text, text, last = text[:size], text[size:], i
		if text == "" {
			break
		}
	}
	parts[last].Text += text
	return parts[:last+1]
}

// proseGate lets streamed text through up to anything that may open a block,
// since what follows a block of code is dropped and must not be shown.
type proseGate struct {
	openers []string
	held    string
	passed  int
	shut    bool
}

func (g *proseGate) pass(piece string) string {
	if g.shut {
		return ""
	}
	text := g.held + piece
	end := 0
scan:
	for ; end < len(text); end++ {
		for _, opener := range g.openers {
			if g.shut = strings.HasPrefix(text[end:], opener); g.shut || strings.HasPrefix(opener, text[end:]) {
				break scan
			}
		}
	}
	g.held = text[end:]
	g.passed += end
	return text[:end]
}

// rest returns the part of the whole text that has not been let through.
func (g *proseGate) rest(text string) string { return text[min(g.passed, len(text)):] }
