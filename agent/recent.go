package agent

import (
	"slices"
	"strings"
)

const skippedNote = "[Earlier messages are left out here, as the conversation has grown too long. " +
	"Code in them has run: check what it left, and do not run it again. The user's latest message from among them follows.]"

// recent finds the end of a history that a model can read.
type recent struct {
	history []Message
	fences  Fences
}

// from returns the history from a user's message on. That message loses its
// results, whose calls are left out, and holds the question that was open then.
func (h recent) from(start int) []Message {
	if start == 0 {
		return h.history
	}
	opening := Message{Role: RoleUser, Parts: []Part{{Text: skippedNote}}}
	for _, message := range slices.Backward(h.history[:start+1]) {
		if question := h.questionIn(message); question != nil {
			opening.Parts = append(opening.Parts, question...)
			break
		}
	}
	return append([]Message{opening}, h.history[start+1:]...)
}

// questionIn returns what the user put in a message, or nil if it has only results and notes.
func (h recent) questionIn(message Message) []Part {
	opener := strings.TrimSuffix(h.fences.withDefaults().Result.Open, "\n") + "\n"
	parts := slices.DeleteFunc(slices.Clone(message.Parts), func(part Part) bool {
		return part.ToolResult != nil || strings.HasPrefix(part.Text, opener) || isNote(part.Text)
	})
	if message.Role != RoleUser || !slices.ContainsFunc(parts, func(part Part) bool { return part.Text != "" }) {
		return nil
	}
	return parts
}

// isNote recognises what the agent itself tells the model.
func isNote(text string) bool { return strings.HasPrefix(text, "[") && strings.HasSuffix(text, ".]") }

// halve returns the next start that leaves at most half as much, or else the last that there is.
// Half, because each change of the start costs the provider's cache.
func (h recent) halve(start int) (next int, ok bool) {
	total := 0
	for _, message := range h.history[start:] {
		total += message.size()
	}
	left := total
	for i := start; i < len(h.history); i++ {
		message := h.history[i]
		left -= message.size()
		// Without the latest results, the model would run their code again.
		if i > start && message.Role == RoleUser && (i < len(h.history)-1 || h.questionIn(message) != nil) {
			if next, ok = i, true; left <= total/2 {
				break
			}
		}
	}
	return next, ok
}

// partFromUnanswered gives this run's question a message of its own, if it
// shares one with an earlier question. One that is too long would fail them all.
func (r *run) partFromUnanswered() bool {
	c, count := r.conversation, r.unanswered
	last := c.History[len(c.History)-1]
	if r.answer.Turns > 1 || (recent{fences: r.Fences}).questionIn(Message{Role: RoleUser, Parts: last.Parts[:count]}) == nil {
		return false
	}
	r.unanswered = 0
	c.History = append(c.History[:len(c.History)-1], Message{Role: RoleUser, Parts: slices.Clone(last.Parts[:count])},
		Message{Role: RoleModel, Parts: []Part{{Text: "[This got no reply.]"}}}, Message{Role: RoleUser, Parts: last.Parts[count:]})
	return true
}

// imageAsText is the length of text that costs a model about as much as an image.
const imageAsText = 4 << 10

func (m Message) size() (size int) {
	for _, part := range m.Parts {
		size += len(part.Text) + len(part.Native)
		switch {
		case part.ToolCall != nil:
			size += len(part.ToolCall.Arguments)
		case part.ToolResult != nil:
			size += len(part.ToolResult.Text)
		case part.File != nil:
			size += len(part.File.Content)
		case part.Image != nil:
			size += imageAsText
		}
	}
	return size
}
