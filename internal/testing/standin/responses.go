package standin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
)

// Responses starts a stand-in for OpenAI itself, with both of its APIs. A model whose name starts
// with gpt-4 does not reason. The others do, and so take no tools through Chat Completions.
func Responses(t testing.TB, script ...Turn) *Server {
	return startV1(t, &responses{openAI: newChat("reasoning_content"), thoughts: map[string]string{}, ledTo: map[string]string{}}, script)
}

type responses struct {
	*openAI
	isChat   bool
	thoughts map[string]string // encrypted reasoning, by id
	ledTo    map[string]string // the id of the item that followed each reasoning item
}

type responsesItem struct {
	Type, ID, Role, Status, Phase, Name, Arguments, Output string

	CallID    string `json:"call_id"`
	Encrypted string `json:"encrypted_content"`
	Summary   []object
	Content   json.RawMessage
}

const foreignReasoning = "the encrypted content could not be verified"

func (r *responses) failure(status int, message string) any {
	if message == foreignReasoning {
		return object{"error": object{"message": message, "type": "invalid_request_error", "code": "invalid_encrypted_content"}}
	}
	return r.openAI.failure(status, message)
}

func (r *responses) read(request *http.Request, seen *Request) error {
	var named struct{ Model string }
	_ = json.Unmarshal(seen.Body, &named)
	reasons := !strings.HasPrefix(named.Model, "gpt-4")
	if r.isChat = request.URL.Path != "/v1/responses"; !r.isChat {
		return r.readResponses(seen, reasons)
	}
	err := r.openAI.read(request, seen)
	if reasons && len(seen.Tools) > 0 && seen.Effort != "none" {
		return fmt.Errorf("function tools with reasoning_effort are not supported for %s in /v1/chat/completions. To use function tools, use /v1/responses", named.Model)
	}
	return err
}

func (r *responses) readResponses(seen *Request, reasons bool) error {
	var body struct {
		Model, Instructions string
		Stream              bool
		Store               *bool
		Include             []string
		MaxTokens           int `json:"max_output_tokens"`
		Reasoning           struct{ Effort string }
		Input               []responsesItem
		Tools               []struct {
			Type, Name, Description string
			Strict                  *bool
			Parameters              json.RawMessage
		}
	}
	if err := decode(seen.Body, &body); err != nil {
		return err
	}
	if body.Model == "" || !body.Stream || body.Store == nil || *body.Store || len(body.Input) == 0 {
		return errors.New("the model, stream, store or input field is wrong") // as for an account that may store nothing
	}
	if !reasons && slices.Contains(body.Include, "reasoning.encrypted_content") {
		return errors.New("Encrypted content is not supported with this model.") //nolint:staticcheck // OpenAI's words
	}
	seen.Instruction, seen.Effort, seen.MaxTokens = body.Instructions, body.Reasoning.Effort, body.MaxTokens
	for _, tool := range body.Tools {
		if tool.Type != "function" || tool.Strict == nil {
			return fmt.Errorf("the tool %q lacks its type or strict field", tool.Name)
		}
		if err := seen.addTool(tool.Name, tool.Description, tool.Parameters); err != nil {
			return err
		}
	}
	open, previous := openCalls{}, responsesItem{}
	for _, item := range body.Input {
		if err := cmp.Or(r.checkPair(previous, item), r.readItem(item, open, seen)); err != nil {
			return err
		}
		previous = item
	}
	return cmp.Or(r.checkPair(previous, responsesItem{}), open.checkNone())
}

func (r *responses) checkPair(previous, item responsesItem) error {
	if previous.Type == "reasoning" && (item.ID == "" || item.ID != r.ledTo[previous.ID]) {
		return fmt.Errorf("item '%s' of type 'reasoning' was provided without its required following item", previous.ID)
	}
	for reasoning, next := range r.ledTo {
		if item.ID == next && previous.ID != reasoning {
			return fmt.Errorf("item '%s' was provided without its required 'reasoning' item", item.ID)
		}
	}
	return nil
}

func (r *responses) readItem(item responsesItem, open openCalls, seen *Request) error {
	switch {
	case item.Type == "reasoning" && item.Summary != nil:
		if seen.Thoughts++; item.Encrypted == "" || item.Encrypted != r.thoughts[item.ID] {
			return errors.New(foreignReasoning)
		}
		return nil
	case item.Type == "function_call" && identifier.MatchString(item.CallID) && identifier.MatchString(item.Name) && !open[item.CallID]:
		open[item.CallID] = true
		return nil
	case item.Type == "function_call_output":
		seen.Results = append(seen.Results, item.Output)
		return open.answer(item.CallID)
	case cmp.Or(item.Type, "message") != "message", item.Role != "user" && item.Role != "assistant":
		return fmt.Errorf("an item of the type %q is malformed", item.Type)
	case item.Role == "assistant" && item.ID != "" && item.Phase == "":
		return errors.New("a message has lost its phase")
	}
	var parts []struct {
		Type, Text, Detail string
		Annotations        []object
		ImageURL           string `json:"image_url"`
	}
	var text string
	if json.Unmarshal(item.Content, &text) == nil && item.ID == "" && !isBlank(text) {
		seen.Texts = append(seen.Texts, text)
	} else if decode(item.Content, &parts) != nil || len(parts) == 0 {
		return errors.New("a message is empty or malformed")
	}
	for _, part := range parts {
		mimeType, data, _ := strings.Cut(strings.TrimPrefix(part.ImageURL, "data:"), ";base64,")
		if part.Type == map[string]string{"user": "input_text", "assistant": "output_text"}[item.Role] && !isBlank(part.Text) {
			seen.Texts = append(seen.Texts, part.Text)
		} else if part.Type != "input_image" || item.Role != "user" || seen.addImage(mimeType, data) != nil {
			return fmt.Errorf("a %q part is empty, malformed or misplaced", part.Type)
		}
	}
	return nil
}

func (r *responses) write(out *events, turn Turn) {
	if r.isChat {
		r.openAI.write(out, turn)
		return
	}
	sequence, output, reasoning := 0, []object{}, ""
	send := func(kind string, fields object) {
		fields["type"], fields["sequence_number"] = kind, sequence
		sequence++
		out.send(kind, encode(fields))
	}
	add := func(prefix string, item object, deltaKind, text string) string {
		r.serial++
		id := fmt.Sprintf("%s_%d", prefix, r.serial)
		if item["id"] = id; reasoning != "" {
			r.ledTo[reasoning], reasoning = id, ""
		}
		send("response.output_item.added", object{"output_index": len(output), "item": object{"id": id, "type": item["type"]}})
		for _, piece := range pieces(text) {
			send(deltaKind, object{"output_index": len(output), "item_id": id, "delta": piece})
		}
		send("response.output_item.done", object{"output_index": len(output), "item": item})
		output = append(output, item)
		return id
	}
	send("response.created", object{"response": object{"id": "resp_1", "status": "in_progress", "output": output}})
	if turn.Thought != "" {
		encrypted := sign(fmt.Sprint(r.serial), turn.Thought)
		reasoning = add("rs", object{"type": "reasoning", "summary": []object{}, "encrypted_content": encrypted}, "", "")
		r.thoughts[reasoning] = encrypted
	}
	if turn.Text != "" {
		content := []object{{"type": "output_text", "text": turn.Text, "annotations": []object{}}}
		phase := map[bool]string{true: "commentary", false: "final_answer"}[len(turn.Calls) > 0]
		add("msg", object{"type": "message", "role": "assistant", "status": "completed", "phase": phase, "content": content}, "response.output_text.delta", turn.Text)
	}
	for _, call := range turn.Calls {
		item := object{"type": "function_call", "call_id": fmt.Sprintf("call_%d", r.serial), "name": call.Name, "arguments": call.Arguments}
		add("fc", item, "response.function_call_arguments.delta", call.Arguments)
	}
	response := object{"id": "resp_1", "status": "completed", "output": output, "usage": object{"input_tokens": 10, "output_tokens": 5}}
	switch turn.End {
	case Dropped:
		return
	case Overloaded:
		response["status"], response["error"] = "failed", object{"code": "server_error", "message": "overloaded"}
	case CutOff, Blocked:
		response["status"], response["incomplete_details"] = "incomplete", object{"reason": map[End]string{CutOff: "max_output_tokens", Blocked: "content_filter"}[turn.End]}
	}
	send(fmt.Sprint("response.", response["status"]), object{"response": response})
}
