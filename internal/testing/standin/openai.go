package standin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

// OpenAI starts a stand-in for Chat Completions, with the demands of many servers at once: roles
// alternate as Mistral wants them, and reasoning comes back with its calls, as DeepSeek's reasoning_content.
func OpenAI(t testing.TB, script ...Turn) *Server {
	return startV1(t, newChat("reasoning_content"), script)
}

// VLLM is like [OpenAI], but calls the field reasoning, as vLLM and Ollama do.
func VLLM(t testing.TB, script ...Turn) *Server { return startV1(t, newChat("reasoning"), script) }

func startV1(t testing.TB, dialect dialect, script []Turn) *Server {
	server := start(t, dialect, script)
	server.URL += "/v1"
	return server
}

type openAI struct {
	serial    int
	field     string
	reasoning map[string]string // by call id
}

func newChat(field string) *openAI { return &openAI{field: field, reasoning: map[string]string{}} }

// chatCallID is the stand-in's own form of id, or the one that Mistral demands.
var chatCallID = regexp.MustCompile(`^([a-z_]+\.\d+|[a-zA-Z0-9]{9})$`)

type openAIMessage struct {
	Role             string
	Content          json.RawMessage
	Reasoning        string
	ReasoningContent string `json:"reasoning_content"`
	CallID           string `json:"tool_call_id"`
	Calls            []struct {
		ID, Type string
		Function struct{ Name, Arguments string }
	} `json:"tool_calls"`
}

func (*openAI) authorized(request *http.Request) bool {
	return request.Header.Get("Authorization") == "Bearer "+Key
}

func (*openAI) failure(status int, message string) any {
	kind := "invalid_request_error"
	if status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return object{"error": object{"message": message, "type": kind, "param": nil, "code": nil}}
}

func (o *openAI) read(request *http.Request, seen *Request) error {
	var body struct {
		Model               string
		Stream              bool
		StreamOptions       object `json:"stream_options"`
		MaxTokens           int    `json:"max_tokens"`
		MaxCompletionTokens int    `json:"max_completion_tokens"`
		Effort              string `json:"reasoning_effort"`
		Messages            []openAIMessage
		Tools               []struct {
			Type     string
			Function struct {
				Name, Description string
				Parameters        json.RawMessage
			}
		}
	}
	if err := decode(seen.Body, &body); err != nil {
		return err
	}
	if request.URL.Path != "/v1/chat/completions" || body.Model == "" || !body.Stream || body.Tools != nil && len(body.Tools) == 0 {
		return errors.New("the path, model, stream or tools field is wrong")
	}
	seen.Effort, seen.MaxTokens = body.Effort, max(body.MaxTokens, body.MaxCompletionTokens)
	for _, tool := range body.Tools {
		if tool.Type != "function" {
			return fmt.Errorf("unknown tool type %q", tool.Type)
		}
		if err := seen.addTool(tool.Function.Name, tool.Function.Description, tool.Function.Parameters); err != nil {
			return err
		}
	}
	follows := map[string]string{"system": "start", "user": "start system assistant", "assistant": "user tool", "tool": "assistant tool"}
	open, previous := openCalls{}, "start"
	for _, message := range body.Messages {
		if !strings.Contains(follows[message.Role], previous) {
			return fmt.Errorf("the role %q cannot follow %q", message.Role, previous)
		}
		previous = message.Role
		if err := o.readMessage(message, open, seen); err != nil {
			return err
		}
	}
	if previous != "user" && previous != "tool" {
		return errors.New("the last message is not the user's or a tool's")
	}
	return open.checkNone()
}

func (o *openAI) readMessage(message openAIMessage, open openCalls, seen *Request) error {
	var text string
	isText := json.Unmarshal(message.Content, &text) == nil && !isBlank(text)
	if message.Role == "tool" && isText {
		seen.Results = append(seen.Results, text)
		return open.answer(message.CallID)
	}
	if err := open.checkNone(); err != nil {
		return err
	}
	reasoning := map[string]string{"reasoning": message.Reasoning, "reasoning_content": message.ReasoningContent}[o.field]
	for _, call := range message.Calls {
		if !chatCallID.MatchString(call.ID) || open[call.ID] || call.Type != "function" || !identifier.MatchString(call.Function.Name) || !isObject([]byte(call.Function.Arguments)) {
			return fmt.Errorf("the call %q is malformed", call.ID)
		}
		if reasoning != o.reasoning[call.ID] || reasoning != message.Reasoning+message.ReasoningContent {
			return fmt.Errorf("%s did not come back unchanged", o.field)
		}
		open[call.ID] = true
	}
	if reasoning != "" {
		seen.Thoughts++
	}
	switch {
	case isText && message.Role == "system":
		seen.Instruction = text
	case isText:
		seen.Texts = append(seen.Texts, text)
	case message.Role == "user":
		return readOpenAIParts(message.Content, seen)
	case len(message.Calls) == 0:
		return fmt.Errorf("a message of the role %q is empty", message.Role)
	}
	return nil
}

func readOpenAIParts(content json.RawMessage, seen *Request) error {
	var parts []struct {
		Type, Text string
		ImageURL   struct{ URL string } `json:"image_url"`
	}
	if err := decode(content, &parts); err != nil || len(parts) == 0 {
		return errors.New("a user's message is empty or malformed")
	}
	for _, part := range parts {
		mimeType, data, _ := strings.Cut(strings.TrimPrefix(part.ImageURL.URL, "data:"), ";base64,")
		if part.Type == "text" && !isBlank(part.Text) {
			seen.Texts = append(seen.Texts, part.Text)
		} else if err := seen.addImage(mimeType, data); err != nil {
			return err
		}
	}
	return nil
}

func (o *openAI) write(out *events, turn Turn) {
	chunk := func(fields object) {
		fields["id"], fields["object"], fields["model"], fields["created"] = "chatcmpl-1", "chat.completion.chunk", "stand-in", 1
		out.send("", encode(fields))
	}
	send := func(delta object, finish any) {
		chunk(object{"choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}}})
	}
	send(object{"role": "assistant", "content": ""}, nil)
	for _, piece := range pieces(turn.Thought) {
		send(object{o.field: piece}, nil)
	}
	for _, piece := range pieces(turn.Text) {
		send(object{"content": piece}, nil)
	}
	finish := "stop"
	for index, call := range turn.Calls {
		o.serial++
		id := fmt.Sprintf("%s.%d", o.field, o.serial) // with a dot, which Anthropic would refuse
		o.reasoning[id], finish = turn.Thought, "tool_calls"
		send(object{"tool_calls": []object{{"index": index, "id": id, "type": "function", "function": object{"name": call.Name, "arguments": ""}}}}, nil)
		for _, piece := range pieces(call.Arguments) {
			send(object{"tool_calls": []object{{"index": index, "function": object{"arguments": piece}}}}, nil)
		}
	}
	switch turn.End {
	case Dropped:
	case Overloaded:
		out.send("", encode(o.failure(http.StatusServiceUnavailable, "overloaded")))
	default:
		send(object{}, cmp.Or(map[End]string{CutOff: "length", Blocked: "content_filter"}[turn.End], finish))
		chunk(object{"choices": []object{}, "usage": object{"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}})
		out.send("", "[DONE]")
	}
}
