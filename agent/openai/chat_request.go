package openai

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"

	sdk "github.com/openai/openai-go/v3"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// afterResults stands between results and a user's message, as Mistral refuses one straight after the other.
const afterResults = "I have the results."

func (m *Model) chatParams(request agent.Request) (sdk.ChatCompletionNewParams, error) {
	params := sdk.ChatCompletionNewParams{Model: m.name, ReasoningEffort: m.effort}
	params.StreamOptions.IncludeUsage = sdk.Bool(true)
	// OpenAI's reasoning models refuse the older field, and some other servers ignore the newer.
	if m.maxTokens > 0 && m.isOpenAI {
		params.MaxCompletionTokens = sdk.Int(m.maxTokens)
	} else if m.maxTokens > 0 {
		params.MaxTokens = sdk.Int(m.maxTokens)
	}
	for _, tool := range request.Tools {
		function := sdk.FunctionDefinitionParam{Name: tool.Name, Description: sdk.String(tool.Description)}
		if err := json.Unmarshal(tool.Schema, &function.Parameters); err != nil {
			return params, fmt.Errorf("the schema of the tool %q: %w", tool.Name, err)
		}
		params.Tools = append(params.Tools, sdk.ChatCompletionFunctionTool(function))
	}
	if request.Instruction != "" {
		params.Messages = append(params.Messages, sdk.SystemMessage(request.Instruction))
	}
	isOwn := false
	for _, message := range request.History {
		if message.Role == agent.RoleModel {
			isOwn = message.Origin == m.chatOrigin() || message.Origin == ""
			params.Messages = append(params.Messages, m.assistantMessage(message, isOwn))
		} else {
			params.Messages = append(params.Messages, userMessages(message, isOwn)...)
		}
	}
	return params, nil
}

// callID gives another model's call an id of nine letters and digits, the one form that every server takes.
func callID(id string, isOwn bool) string {
	if isOwn {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:])[:9]
}

func dataURL(image *agent.File) string {
	return "data:" + image.MIMEType + ";base64," + base64.StdEncoding.EncodeToString(image.Content)
}

func (m *Model) assistantMessage(message agent.Message, isOwn bool) sdk.ChatCompletionMessageParamUnion {
	var assistant sdk.ChatCompletionAssistantMessageParam
	if text := message.Text(); text != "" {
		assistant.Content.OfString = sdk.String(text)
	}
	for _, part := range message.Parts {
		extra := map[string]any{}
		if message.Origin == m.chatOrigin() && part.Native != nil {
			var fields map[string]json.RawMessage
			_ = json.Unmarshal(part.Native, &fields)
			for name, value := range fields {
				extra[name] = value
			}
		}
		if part.ToolCall == nil {
			if len(extra) > 0 {
				assistant.SetExtraFields(extra)
			}
			continue
		}
		call := &sdk.ChatCompletionMessageFunctionToolCallParam{ID: callID(part.ToolCall.ID, isOwn)}
		call.Function.Name, call.Function.Arguments = service.Identifier(part.ToolCall.Name), service.Arguments(part.ToolCall)
		if len(extra) > 0 {
			call.SetExtraFields(extra)
		}
		assistant.ToolCalls = append(assistant.ToolCalls, sdk.ChatCompletionMessageToolCallUnionParam{OfFunction: call})
	}
	return sdk.ChatCompletionMessageParamUnion{OfAssistant: &assistant}
}

// userMessages gives each result a message, and the rest one more: a tool's message cannot hold an image.
func userMessages(message agent.Message, ownCalls bool) []sdk.ChatCompletionMessageParamUnion {
	var messages []sdk.ChatCompletionMessageParamUnion
	var content []sdk.ChatCompletionContentPartUnionParam
	hasImage := false
	for _, part := range message.Parts {
		switch {
		case part.ToolResult != nil:
			messages = append(messages, sdk.ToolMessage(part.ToolResult.Text, callID(part.ToolResult.CallID, ownCalls)))
		case part.Image != nil:
			hasImage = true
			content = append(content, sdk.ImageContentPart(sdk.ChatCompletionContentPartImageImageURLParam{URL: dataURL(part.Image)}))
		case part.Text != "":
			content = append(content, sdk.TextContentPart(part.Text))
		}
	}
	if len(messages) > 0 && len(content) > 0 {
		messages = append(messages, sdk.AssistantMessage(afterResults))
	}
	if hasImage {
		return append(messages, sdk.UserMessage(content))
	} else if len(content) > 0 { // every server takes a string
		return append(messages, sdk.UserMessage(message.Text()))
	}
	return messages
}
