package openai

import (
	"encoding/json"
	"fmt"
	"strings"

	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// item is what the Responses API wants back of an output item, as a part's Native.
type item struct {
	ID    string `json:"id,omitempty"`
	Phase string `json:"phase,omitempty"`
	// Reasoning is encrypted.
	Reasoning string `json:"reasoning,omitempty"`
}

type inputItem = responses.ResponseInputItemUnionParam

// responsesParams sends the whole history each time, so that OpenAI stores nothing.
// With reasons, the model's reasoning comes with its reply, and goes back.
func (m *Model) responsesParams(request agent.Request, reasons bool) (responses.ResponseNewParams, error) {
	params := responses.ResponseNewParams{Model: m.name, Store: sdk.Bool(false), Reasoning: sdk.ReasoningParam{Effort: m.effort}}
	if reasons {
		params.Include = []responses.ResponseIncludable{responses.ResponseIncludableReasoningEncryptedContent}
	}
	if m.maxTokens > 0 {
		params.MaxOutputTokens = sdk.Int(m.maxTokens)
	}
	if request.Instruction != "" {
		params.Instructions = sdk.String(request.Instruction)
	}
	for _, tool := range request.Tools {
		// A strict schema can have no optional parameter.
		function := &responses.FunctionToolParam{Name: tool.Name, Description: sdk.String(tool.Description), Strict: sdk.Bool(false)}
		if err := json.Unmarshal(tool.Schema, &function.Parameters); err != nil {
			return params, fmt.Errorf("the schema of the tool %q: %w", tool.Name, err)
		}
		params.Tools = append(params.Tools, responses.ToolUnionParam{OfFunction: function})
	}
	for _, message := range request.History {
		if message.Role == agent.RoleModel {
			params.Input.OfInputItemList = append(params.Input.OfInputItemList, modelItems(message, message.Origin == m.responsesOrigin(), reasons)...)
		} else {
			params.Input.OfInputItemList = append(params.Input.OfInputItemList, userItems(message)...)
		}
	}
	return params, nil
}

// modelItems keeps reasoning together with the item that it led to: the service refuses
// reasoning without that item, and the item's id without the reasoning.
func modelItems(message agent.Message, isOwn, reasons bool) []inputItem {
	var items, reasoning []inputItem
	for _, part := range message.Parts {
		var native item
		if isOwn {
			_ = json.Unmarshal(part.Native, &native)
		}
		if !reasons {
			native.ID, native.Reasoning = "", ""
		}
		var next inputItem
		switch {
		case part.ToolCall != nil:
			next = responses.ResponseInputItemParamOfFunctionCall(service.Arguments(part.ToolCall), service.Identifier(part.ToolCall.ID), service.Identifier(part.ToolCall.Name))
			if native.ID != "" {
				next.OfFunctionCall.ID = sdk.String(native.ID)
			}
		case strings.TrimSpace(part.Text) != "":
			next = assistantItem(part.Text, native)
		case native.Reasoning != "":
			reasoning = append(reasoning, inputItem{OfReasoning: &responses.ResponseReasoningItemParam{
				ID: native.ID, EncryptedContent: sdk.String(native.Reasoning), Summary: []responses.ResponseReasoningItemSummaryParam{},
			}})
			continue
		default:
			continue
		}
		if native.ID != "" {
			items = append(items, reasoning...)
		}
		items, reasoning = append(items, next), nil
	}
	return items
}

func assistantItem(text string, native item) inputItem {
	if native.ID == "" {
		message := responses.ResponseInputItemParamOfMessage(text, responses.EasyInputMessageRoleAssistant)
		message.OfMessage.Phase = responses.EasyInputMessagePhase(native.Phase)
		return message
	}
	content := &responses.ResponseOutputTextParam{Text: text, Annotations: []responses.ResponseOutputTextAnnotationUnionParam{}}
	return inputItem{OfOutputMessage: &responses.ResponseOutputMessageParam{
		ID: native.ID, Phase: responses.ResponseOutputMessagePhase(native.Phase), Status: responses.ResponseOutputMessageStatusCompleted,
		Content: []responses.ResponseOutputMessageContentUnionParam{{OfOutputText: content}},
	}}
}

func userItems(message agent.Message) []inputItem {
	var items []inputItem
	var content responses.ResponseInputMessageContentListParam
	for _, part := range message.Parts {
		switch {
		case part.ToolResult != nil:
			output := &responses.ResponseInputItemFunctionCallOutputParam{CallID: sdk.String(service.Identifier(part.ToolResult.CallID))}
			output.Output.OfString = sdk.String(part.ToolResult.Text)
			items = append(items, inputItem{OfFunctionCallOutput: output})
		case part.Image != nil:
			image := &responses.ResponseInputImageParam{ImageURL: sdk.String(dataURL(part.Image)), Detail: responses.ResponseInputImageDetailAuto}
			content = append(content, responses.ResponseInputContentUnionParam{OfInputImage: image})
		case part.Text != "":
			content = append(content, responses.ResponseInputContentParamOfInputText(part.Text))
		}
	}
	if len(content) > 0 {
		items = append(items, responses.ResponseInputItemParamOfMessage(content, responses.EasyInputMessageRoleUser))
	}
	return items
}
