package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"

	"github.com/openai/openai-go/v3/responses"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// betweenMessages parts the messages of one reply, such as a commentary and the answer.
const betweenMessages = "\n\n"

// respond asks through the Responses API.
func (m *Model) respond(ctx context.Context, request agent.Request, reasons bool, stream func(agent.Part)) (agent.Reply, error) {
	params, err := m.responsesParams(request, reasons)
	if err != nil {
		return agent.Reply{}, err
	}
	events := m.responses.NewStreaming(ctx, params)
	defer func() { _ = events.Close() }()
	var done []responses.ResponseOutputItemUnion
	speaking := int64(-1)
	for events.Next() {
		switch event := events.Current(); event.Type {
		case "response.output_text.delta":
			if speaking >= 0 && speaking != event.OutputIndex {
				stream(agent.Part{Text: betweenMessages})
			}
			speaking = event.OutputIndex
			stream(agent.Part{Text: event.Delta})
		case "response.output_item.done":
			done = append(done, event.Item)
		case "response.completed", "response.incomplete":
			if len(done) >= len(event.Response.Output) { // or else an item was cut off, and never done
				event.Response.Output = done
			}
			return m.responsesReply(event.Response, event.Type == "response.completed"), nil
		case "response.failed":
			return agent.Reply{}, readRefusal([]byte(event.Response.Error.RawJSON()), 0, nil)
		case "error":
			return agent.Reply{}, readRefusal([]byte(event.RawJSON()), 0, nil)
		}
	}
	if err := events.Err(); err != nil {
		return agent.Reply{}, m.streamError(err)
	}
	return agent.Reply{}, service.Unfinished()
}

func (m *Model) responsesReply(response responses.Response, complete bool) agent.Reply {
	reply := agent.Reply{
		Message: agent.Message{Role: agent.RoleModel, Origin: m.responsesOrigin()},
		Usage:   agent.Usage{InputTokens: response.Usage.InputTokens, OutputTokens: response.Usage.OutputTokens},
	}
	if reason := response.IncompleteDetails.Reason; reason == "content_filter" {
		reply.Finish, reply.Detail = agent.FinishBlocked, reason
	} else if !complete || reason != "" {
		reply.Finish, reply.Detail = agent.FinishCutOff, cmp.Or(reason, "incomplete")
	}
	// Items go back by their ids only if all of them will: the agent drops an unfinished reply's calls.
	whole := true
	for _, output := range response.Output {
		text, refusal := textOf(output)
		if refusal != "" {
			reply.Finish, reply.Detail = agent.FinishBlocked, refusal
		}
		whole = whole && (output.Type == "function_call" || output.EncryptedContent != "" || strings.TrimSpace(text) != "")
	}
	whole = whole && reply.Finish == agent.FinishComplete

	separator := ""
	for _, output := range response.Output {
		var part agent.Part
		native := item{Phase: string(output.Phase)}
		if whole {
			native.ID = output.ID
		}
		switch text, _ := textOf(output); {
		case text != "":
			part.Text, separator = separator+text, betweenMessages
		case output.Type == "function_call":
			call := output.AsFunctionCall()
			part.ToolCall = &agent.ToolCall{ID: call.CallID, Name: call.Name, Arguments: call.Arguments}
		case output.Type == "reasoning" && whole:
			native.Reasoning = output.EncryptedContent
		default:
			continue
		}
		if native != (item{}) {
			part.Native, _ = json.Marshal(native)
		}
		reply.Message.Parts = append(reply.Message.Parts, part)
	}
	return reply
}

func textOf(output responses.ResponseOutputItemUnion) (text, refusal string) {
	if output.Type != "message" {
		return "", ""
	}
	for _, content := range output.Content {
		text, refusal = text+content.Text, refusal+content.Refusal
	}
	return text, refusal
}
