package standin

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"testing"
)

// Anthropic starts a stand-in for the Messages API. A thinking block's signature
// covers its text and all that came before it.
func Anthropic(t testing.TB, script ...Turn) *Server {
	return start(t, &anthropic{thoughtBefore: map[string]string{}}, script)
}

type anthropic struct {
	serial        int
	prefix        string            // the last request's content
	thoughtBefore map[string]string // by call id, the prefix of its reply's thinking
}

type anthropicBlock struct {
	Type, Text, ID, Name, Thinking, Signature string

	Input   json.RawMessage
	CallID  string `json:"tool_use_id"`
	IsError bool   `json:"is_error"`
	Content []anthropicBlock
	Source  struct {
		Type, Data string
		MediaType  string `json:"media_type"`
	}
}

func (*anthropic) authorized(request *http.Request) bool {
	return request.Header.Get("Authorization") == "Bearer "+Key
}

func (*anthropic) failure(status int, message string) any {
	kinds := map[int]string{401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 500: "api_error", 529: "overloaded_error"}
	return object{"type": "error", "error": object{"type": cmp.Or(kinds[status], "invalid_request_error"), "message": message}}
}

func sign(prefix, thinking string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(prefix+thinking)))
}

func (a *anthropic) read(request *http.Request, seen *Request) error {
	var body struct {
		Model        string
		Stream       bool
		MaxTokens    int                     `json:"max_tokens"`
		CacheControl struct{ Type string }   `json:"cache_control"`
		OutputConfig struct{ Effort string } `json:"output_config"`
		System       []anthropicBlock
		Messages     []struct {
			Role    string
			Content []anthropicBlock
		}
		Tools []struct {
			Name, Description string
			Schema            json.RawMessage `json:"input_schema"`
		}
	}
	if err := decode(seen.Body, &body); err != nil {
		return err
	}
	if request.URL.Path != "/v1/messages" || request.Header.Get("Anthropic-Version") == "" || body.Model == "" || body.MaxTokens < 1 || !body.Stream {
		return errors.New("the path, version, model, max_tokens or stream field is wrong")
	}
	seen.Effort, seen.MaxTokens = body.OutputConfig.Effort, body.MaxTokens
	if limit := cmp.Or(map[string]int{"claude-opus-4-1": 32000}[body.Model], 64000); body.MaxTokens > limit {
		return fmt.Errorf("max_tokens: %d > %d, which is the maximum allowed number of output tokens for %s", body.MaxTokens, limit, body.Model)
	}
	for _, tool := range body.Tools {
		if err := seen.addTool(tool.Name, tool.Description, tool.Schema); err != nil {
			return err
		}
	}
	for _, block := range body.System {
		seen.Instruction += block.Text
	}
	open, used := openCalls{}, map[string]bool{}
	prefix := encode([]any{seen.Instruction, seen.Tools})
	for i, message := range body.Messages {
		if message.Role != []string{"user", "assistant"}[i%2] || len(message.Content) == 0 {
			return fmt.Errorf("message %d is empty, or roles do not alternate", i)
		}
		var err error
		if message.Role == "user" {
			err = readAnthropicUser(message.Content, open, seen)
		} else {
			err = a.readAssistant(message.Content, prefix, open, used, seen)
		}
		if err != nil {
			return err
		}
		prefix += encode(message)
	}
	if a.prefix = prefix; len(body.Messages)%2 == 0 {
		return errors.New("the last message is not the user's")
	}
	return nil
}

func readAnthropicUser(blocks []anthropicBlock, open openCalls, seen *Request) (err error) {
	for _, block := range blocks {
		switch {
		case block.Type == "tool_result" && len(block.Content) == 1 && !isBlank(block.Content[0].Text):
			seen.Results = append(seen.Results, block.Content[0].Text)
			err = open.answer(block.CallID)
		case block.Type == "text" && !isBlank(block.Text):
			seen.Texts = append(seen.Texts, block.Text)
			err = open.checkNone()
		case block.Type == "image":
			err = cmp.Or(open.checkNone(), seen.addImage(block.Source.MediaType, block.Source.Data))
		default:
			err = fmt.Errorf("a user's %q block is empty or unknown", block.Type)
		}
		if err != nil {
			return err
		}
	}
	return open.checkNone()
}

func (a *anthropic) readAssistant(blocks []anthropicBlock, prefix string, open openCalls, used map[string]bool, seen *Request) error {
	for i, block := range blocks {
		switch {
		case block.Type == "thinking" && block.Signature == sign(prefix, block.Thinking) && i < len(blocks)-1:
			seen.Thoughts++
		case block.Type == "text" && !isBlank(block.Text):
			seen.Texts = append(seen.Texts, block.Text)
		case block.Type == "tool_use" && a.thoughtBefore[block.ID] == prefix && blocks[0].Type != "thinking":
			return errors.New("a tool_use block has lost its thinking block")
		case block.Type == "tool_use" && identifier.MatchString(block.ID) && !used[block.ID] && isObject(block.Input):
			open[block.ID], used[block.ID] = true, true
		default:
			return fmt.Errorf("an assistant's %q block is empty, changed, misplaced or malformed", block.Type)
		}
	}
	return nil
}

func (a *anthropic) write(out *events, turn Turn) {
	send := func(kind string, fields object) {
		fields["type"] = kind
		out.send(kind, encode(fields))
	}
	index := 0
	block := func(start object, kind, field, text string, last ...object) {
		send("content_block_start", object{"index": index, "content_block": start})
		for _, piece := range pieces(text) {
			send("content_block_delta", object{"index": index, "delta": object{"type": kind, field: piece}})
		}
		for _, delta := range last {
			send("content_block_delta", object{"index": index, "delta": delta})
		}
		send("content_block_stop", object{"index": index})
		index++
	}
	send("message_start", object{"message": object{
		"id": "msg_1", "type": "message", "role": "assistant", "model": "stand-in", "content": []object{},
		"usage": object{"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 1},
	}})
	send("ping", object{})
	if turn.Thought != "" {
		block(object{"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking", turn.Thought,
			object{"type": "signature_delta", "signature": sign(a.prefix, turn.Thought)})
	}
	if turn.Text != "" {
		block(object{"type": "text", "text": ""}, "text_delta", "text", turn.Text)
	}
	reason := "end_turn"
	for _, call := range turn.Calls {
		a.serial++
		id := fmt.Sprintf("toolu_%d", a.serial)
		if reason = "tool_use"; turn.Thought != "" {
			a.thoughtBefore[id] = a.prefix
		}
		block(object{"type": "tool_use", "id": id, "name": call.Name, "input": object{}}, "input_json_delta", "partial_json", call.Arguments)
	}
	switch turn.End {
	case Dropped:
	case Overloaded:
		out.send("error", encode(a.failure(529, "overloaded")))
	default:
		reason = cmp.Or(map[End]string{CutOff: "max_tokens", Blocked: "refusal"}[turn.End], reason)
		send("message_delta", object{"delta": object{"stop_reason": reason, "stop_sequence": nil}, "usage": object{"output_tokens": 5}})
		send("message_stop", object{})
	}
}
