package anthropic

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	sdk "github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// thought is a thinking block, as a part's Native.
type thought struct {
	Thinking  string `json:"thinking,omitempty"`
	Signature string `json:"signature,omitempty"`
	Redacted  string `json:"redacted,omitempty"`
	// Prefix is a hash of all that preceded the block. The service refuses a
	// block once that has changed, so the block is then left out.
	Prefix string `json:"prefix"`
}

// params returns the request, and the hash of its content.
func (m *Model) params(request agent.Request) (params sdk.MessageNewParams, prefix string, err error) {
	if request.RunCode {
		return params, "", errors.New("the builtin protocol is not offered: use the tools or fences protocol")
	}
	// Each turn repeats the last one's request, so most of it can come from the cache.
	params = sdk.MessageNewParams{Model: m.name, MaxTokens: m.maxTokens, CacheControl: sdk.NewCacheControlEphemeralParam()}
	params.OutputConfig.Effort = m.effort
	if strings.TrimSpace(request.Instruction) != "" {
		params.System = []sdk.TextBlockParam{{Text: request.Instruction}}
	}
	for _, tool := range request.Tools {
		definition := &sdk.ToolParam{Name: tool.Name, Description: sdk.String(tool.Description)}
		if err := json.Unmarshal(tool.Schema, &definition.InputSchema.ExtraFields); err != nil {
			return params, "", fmt.Errorf("the schema of the tool %q: %w", tool.Name, err)
		}
		params.Tools = append(params.Tools, sdk.ToolUnionParam{OfTool: definition})
	}

	hash := sha256.New()
	hashed := json.NewEncoder(hash)
	err = hashed.Encode([]any{request.Instruction, request.Tools})
	for _, message := range request.History {
		converted := m.message(message, hex.EncodeToString(hash.Sum(nil)))
		params.Messages = append(params.Messages, converted)
		err = errors.Join(err, hashed.Encode(converted))
	}
	return params, hex.EncodeToString(hash.Sum(nil)), err
}

func (m *Model) message(message agent.Message, prefix string) sdk.MessageParam {
	var blocks []sdk.ContentBlockParamUnion
	for _, part := range message.Parts {
		var thought thought
		switch {
		case strings.TrimSpace(part.Text) != "":
			blocks = append(blocks, sdk.NewTextBlock(part.Text))
		case part.ToolCall != nil:
			blocks = append(blocks, sdk.NewToolUseBlock(service.Identifier(part.ToolCall.ID), json.RawMessage(service.Arguments(part.ToolCall)),
				service.Identifier(part.ToolCall.Name)))
		case part.ToolResult != nil:
			blocks = append(blocks, sdk.NewToolResultBlock(service.Identifier(part.ToolResult.CallID), part.ToolResult.Text, part.ToolResult.Failed))
		case part.Image != nil:
			blocks = append(blocks, sdk.NewImageBlockBase64(part.Image.MIMEType, base64.StdEncoding.EncodeToString(part.Image.Content)))
		case message.Origin != m.origin() || json.Unmarshal(part.Native, &thought) != nil || thought.Prefix != prefix:
		case thought.Redacted != "":
			blocks = append(blocks, sdk.NewRedactedThinkingBlock(thought.Redacted))
		default:
			blocks = append(blocks, sdk.NewThinkingBlock(thought.Signature, thought.Thinking))
		}
	}
	if message.Role == agent.RoleUser {
		return sdk.NewUserMessage(blocks...)
	}
	// A reply whose call was cut off may end in a thought, which the service refuses.
	for len(blocks) > 0 && blocks[len(blocks)-1].OfText == nil && blocks[len(blocks)-1].OfToolUse == nil {
		blocks = blocks[:len(blocks)-1]
	}
	return sdk.NewAssistantMessage(blocks...)
}
