package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	sdk "github.com/openai/openai-go/v3"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// chat asks through Chat Completions.
func (m *Model) chat(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	params, err := m.chatParams(request)
	if err != nil {
		return agent.Reply{}, err
	}
	chunks := m.completions.NewStreaming(ctx, params)
	defer func() { _ = chunks.Close() }()
	var reply replyBuilder
	for chunks.Next() {
		if text := reply.add(chunks.Current()); text != "" {
			stream(agent.Part{Text: text})
		}
	}
	if err := chunks.Err(); err != nil {
		return agent.Reply{}, m.streamError(err)
	}
	if reply.finish == "" {
		return agent.Reply{}, service.Unfinished()
	}
	return reply.build(m.chatOrigin()), nil
}

// reasoningFields are vLLM's and Ollama's name for reasoning, and DeepSeek's and llama.cpp's. It goes back as it came.
var reasoningFields = [...]string{"reasoning", "reasoning_content"}

// replyBuilder joins a stream's chunks. The SDK's accumulator goes by OpenAI's
// own habits: other servers give all calls one index, or each chunk a new id.
type replyBuilder struct {
	text, refusal strings.Builder
	reasoning     [len(reasoningFields)]strings.Builder
	calls         []*callBuilder
	finish        string
	usage         agent.Usage
}

type callBuilder struct {
	index     int64
	id, name  string
	arguments strings.Builder
	// extra is where Gemini's compatible endpoint puts a thought signature.
	extra json.RawMessage
}

// add returns the chunk's text.
func (b *replyBuilder) add(chunk sdk.ChatCompletionChunk) string {
	if chunk.Usage.PromptTokens > 0 {
		b.usage = agent.Usage{InputTokens: chunk.Usage.PromptTokens, OutputTokens: chunk.Usage.CompletionTokens}
	}
	if len(chunk.Choices) == 0 {
		return ""
	}
	delta := chunk.Choices[0].Delta
	b.finish = cmp.Or(chunk.Choices[0].FinishReason, b.finish)
	text := deltaText(delta)
	b.text.WriteString(text)
	b.refusal.WriteString(delta.Refusal)
	for i, field := range reasoningFields {
		var reasoning string
		if json.Unmarshal([]byte(delta.JSON.ExtraFields[field].Raw()), &reasoning) == nil {
			b.reasoning[i].WriteString(reasoning)
		}
	}
	for _, piece := range delta.ToolCalls {
		call := b.callFor(piece)
		call.id, call.name = cmp.Or(call.id, piece.ID), cmp.Or(call.name, piece.Function.Name)
		call.arguments.WriteString(piece.Function.Arguments)
		if extra := piece.JSON.ExtraFields["extra_content"].Raw(); strings.HasPrefix(extra, "{") {
			call.extra = json.RawMessage(extra)
		}
	}
	return text
}

// deltaText also reads Mistral's form, a list in which reasoning comes beside the text.
func deltaText(delta sdk.ChatCompletionChunkChoiceDelta) (text string) {
	var pieces []struct{ Text string }
	if json.Unmarshal([]byte(delta.JSON.Content.Raw()), &pieces) != nil {
		return delta.Content
	}
	for _, piece := range pieces {
		text += piece.Text
	}
	return text
}

func (b *replyBuilder) callFor(piece sdk.ChatCompletionChunkChoiceDeltaToolCall) *callBuilder {
	for _, call := range slices.Backward(b.calls) {
		if call.index != piece.Index {
			continue
		}
		startsAnother := piece.Function.Name != "" && call.name != "" &&
			(piece.ID != "" && piece.ID != call.id || strings.HasPrefix(piece.Function.Arguments, "{") && json.Valid([]byte(call.arguments.String())))
		if !startsAnother {
			return call
		}
		break
	}
	b.calls = append(b.calls, &callBuilder{index: piece.Index})
	return b.calls[len(b.calls)-1]
}

func (b *replyBuilder) build(origin string) agent.Reply {
	text := agent.Part{Text: b.text.String()}
	reasoning := map[string]string{}
	for i, field := range reasoningFields {
		if b.reasoning[i].Len() > 0 {
			reasoning[field] = b.reasoning[i].String()
		}
	}
	if len(reasoning) > 0 && len(b.calls) > 0 { // a thinking model needs it back to go on from its calls
		text.Native, _ = json.Marshal(reasoning)
	}
	reply := agent.Reply{Message: agent.Message{Role: agent.RoleModel, Origin: origin}, Usage: b.usage}
	if text.Text != "" || text.Native != nil {
		reply.Message.Parts = []agent.Part{text}
	}
	for _, call := range b.calls {
		part := agent.Part{ToolCall: &agent.ToolCall{ID: call.id, Name: call.name, Arguments: call.arguments.String()}}
		if call.extra != nil {
			part.Native, _ = json.Marshal(map[string]json.RawMessage{"extra_content": call.extra})
		}
		reply.Message.Parts = append(reply.Message.Parts, part)
	}
	switch {
	case b.refusal.Len() > 0, b.finish == "content_filter":
		reply.Finish, reply.Detail = agent.FinishBlocked, cmp.Or(b.refusal.String(), b.finish)
	case !slices.Contains(normalFinishes, b.finish):
		reply.Finish, reply.Detail = agent.FinishCutOff, b.finish
	}
	return reply
}

// Any other reason, such as "length" or "abort", may have left code unfinished.
var normalFinishes = []string{"stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn"}
