package openai

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	sdk "github.com/openai/openai-go/v3"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

func (m *Model) params(request agent.Request) (sdk.ChatCompletionNewParams, error) {
	params := sdk.ChatCompletionNewParams{Model: m.name}
	if request.RunCode {
		return params, errors.New("this API cannot run code itself: use the tools or fences protocol")
	}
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
	for _, message := range request.History {
		if message.Role == agent.RoleModel {
			params.Messages = append(params.Messages, m.assistantMessage(message))
		} else {
			params.Messages = append(params.Messages, userMessages(message)...)
		}
	}
	return params, nil
}

func (m *Model) assistantMessage(message agent.Message) sdk.ChatCompletionMessageParamUnion {
	var assistant sdk.ChatCompletionAssistantMessageParam
	if text := message.Text(); text != "" {
		assistant.Content.OfString = sdk.String(text)
	}
	for _, part := range message.Parts {
		extra := map[string]any{}
		if message.Origin == m.origin() && part.Native != nil {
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
		call := &sdk.ChatCompletionMessageFunctionToolCallParam{ID: part.ToolCall.ID}
		call.Function.Name, call.Function.Arguments = service.Identifier(part.ToolCall.Name), service.Arguments(part.ToolCall)
		if len(extra) > 0 {
			call.SetExtraFields(extra)
		}
		assistant.ToolCalls = append(assistant.ToolCalls, sdk.ChatCompletionMessageToolCallUnionParam{OfFunction: call})
	}
	return sdk.ChatCompletionMessageParamUnion{OfAssistant: &assistant}
}

// userMessages gives each result a message, and the rest one more: a tool's message cannot hold an image.
func userMessages(message agent.Message) []sdk.ChatCompletionMessageParamUnion {
	var messages []sdk.ChatCompletionMessageParamUnion
	var content []sdk.ChatCompletionContentPartUnionParam
	hasImage := false
	for _, part := range message.Parts {
		switch {
		case part.ToolResult != nil:
			messages = append(messages, sdk.ToolMessage(part.ToolResult.Text, part.ToolResult.CallID))
		case part.Image != nil:
			hasImage = true
			url := "data:" + part.Image.MIMEType + ";base64," + base64.StdEncoding.EncodeToString(part.Image.Content)
			content = append(content, sdk.ImageContentPart(sdk.ChatCompletionContentPartImageImageURLParam{URL: url}))
		case part.Text != "":
			content = append(content, sdk.TextContentPart(part.Text))
		}
	}
	if hasImage {
		return append(messages, sdk.UserMessage(content))
	} else if len(content) > 0 { // every server takes a string
		return append(messages, sdk.UserMessage(message.Text()))
	}
	return messages
}
