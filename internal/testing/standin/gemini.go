package standin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Gemini starts a stand-in for streamGenerateContent, at the paths of both the
// Gemini API and Vertex AI. As Gemini 3 does, it signs the first call of each reply.
func Gemini(t testing.TB, script ...Turn) *Server {
	return start(t, &gemini{signed: map[string]string{}}, script)
}

type gemini struct {
	signed map[string]string // what each signature was given for
	hasIDs bool              // Vertex AI gives calls none
	serial int
}

type geminiPart struct {
	Text             string
	Thought          bool
	ThoughtSignature []byte
	InlineData       *struct{ MIMEType, Data string }
	FunctionCall     *struct {
		ID, Name string
		Args     object
	}
	FunctionResponse *struct {
		ID, Name string
		Response struct{ Output, Error string }
	}
	ExecutableCode      *struct{ ID, Language, Code string }
	CodeExecutionResult *struct{ ID, Outcome, Output string }
}

type geminiContent struct {
	Role  string
	Parts []geminiPart
}

// subject is what a part's signature covers. A text's may be cut.
func (p geminiPart) subject() string {
	return encode([]any{p.FunctionCall, p.ExecutableCode})
}

var codeExecutionTypes = []string{"text/plain", "text/csv", "text/xml", "text/x-python", "text/javascript", "image/png", "image/jpeg", "image/webp"}

var geminiPath = regexp.MustCompile(`^/(v1beta|v1beta1/(projects/[\w-]+/locations/[\w-]+/)?publishers/google)/models/[\w.-]+:streamGenerateContent$`)

func (*gemini) authorized(request *http.Request) bool {
	if strings.Contains(request.URL.Path, "/projects/") {
		return request.Header.Get("Authorization") == "Bearer "+Key
	}
	return request.Header.Get("X-Goog-Api-Key") == Key
}

func (*gemini) failure(status int, message string) any {
	retry := object{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "0.001s"}
	return object{"error": object{"code": status, "message": message, "details": []object{retry}}}
}

func (g *gemini) read(request *http.Request, seen *Request) error {
	var body struct {
		Contents          []geminiContent
		SystemInstruction geminiContent
		GenerationConfig  struct {
			MaxOutputTokens int
			ThinkingConfig  struct{ ThinkingLevel string }
		}
		Tools []struct {
			CodeExecution        *struct{}
			FunctionDeclarations []struct {
				Name, Description    string
				ParametersJSONSchema json.RawMessage
			}
		}
	}
	if err := decode(seen.Body, &body); err != nil {
		return err
	}
	if !geminiPath.MatchString(request.URL.Path) || request.URL.Query().Get("alt") != "sse" {
		return fmt.Errorf("unknown path %s", request.URL)
	}
	seen.Effort, seen.MaxTokens = strings.ToLower(body.GenerationConfig.ThinkingConfig.ThinkingLevel), body.GenerationConfig.MaxOutputTokens
	g.hasIDs = !strings.Contains(request.URL.Path, "/publishers/")
	for _, tool := range body.Tools {
		seen.RunsCode = seen.RunsCode || tool.CodeExecution != nil
		for _, function := range tool.FunctionDeclarations {
			if err := seen.addTool(function.Name, function.Description, function.ParametersJSONSchema); err != nil {
				return err
			}
		}
	}
	for _, part := range body.SystemInstruction.Parts {
		seen.Instruction += part.Text
	}
	var calls []string // of the last content, as name and id
	previous := "model"
	for i, content := range body.Contents {
		if len(content.Parts) == 0 || content.Role != "user" && (content.Role != "model" || previous != "user") {
			return fmt.Errorf("content %d is empty or out of turn", i)
		}
		made, answered, err := g.readContent(content, seen)
		if err != nil {
			return err
		}
		if !slices.Equal(answered, calls) || len(answered) > 0 && len(answered) != len(content.Parts) {
			return fmt.Errorf("content %d must hold just the responses %q, and holds %q", i, calls, answered)
		}
		calls, previous = made, content.Role
	}
	if previous != "user" {
		return errors.New("the last content is not the user's")
	}
	return nil
}

func (g *gemini) readContent(content geminiContent, seen *Request) (made, answered []string, err error) {
	for _, part := range content.Parts {
		signature := string(part.ThoughtSignature)
		if g.signed[signature] == part.subject() {
			seen.Thoughts++
		} else if signature != "" && signature != "skip_thought_signature_validator" {
			return nil, nil, errors.New("a thought signature is corrupted")
		}
		switch {
		case part.FunctionCall != nil && len(made) == 0 && signature == "", part.ExecutableCode != nil && signature == "":
			err = errors.New("a call is missing its thought signature")
		case part.FunctionCall != nil:
			made = append(made, part.FunctionCall.Name+" "+part.FunctionCall.ID)
		case part.FunctionResponse != nil:
			answered = append(answered, part.FunctionResponse.Name+" "+part.FunctionResponse.ID)
			seen.Results = append(seen.Results, part.FunctionResponse.Response.Output+part.FunctionResponse.Response.Error)
		case part.InlineData != nil && seen.RunsCode && !slices.Contains(codeExecutionTypes, part.InlineData.MIMEType):
			err = fmt.Errorf("the mime type: %s is not supported for code execution", part.InlineData.MIMEType)
		case part.InlineData != nil && strings.HasPrefix(part.InlineData.MIMEType, "image/"):
			err = seen.addImage(part.InlineData.MIMEType, part.InlineData.Data)
		case part.InlineData != nil && part.InlineData.MIMEType != "" && part.InlineData.Data != "":
			seen.Files++
		case part.ExecutableCode != nil, part.CodeExecutionResult != nil && part.CodeExecutionResult.ID != "", part.Thought && part.Text != "":
		case part.Text != "":
			seen.Texts = append(seen.Texts, part.Text)
		default:
			err = errors.New("a part has no data")
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return made, answered, nil
}

func (g *gemini) sign(part object) object {
	var read geminiPart
	_ = json.Unmarshal([]byte(encode(part)), &read)
	signature := fmt.Sprintf("\xff\x00signature-%d", len(g.signed))
	g.signed[signature], part["thoughtSignature"] = read.subject(), []byte(signature)
	return part
}

func (g *gemini) write(out *events, turn Turn) {
	send := func(finish string, parts ...object) {
		candidate := object{"content": object{"role": "model", "parts": parts}}
		if finish != "" {
			candidate["finishReason"] = finish
		}
		usage := object{"promptTokenCount": 10, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}
		out.send("", encode(object{"candidates": []object{candidate}, "usageMetadata": usage}))
	}
	if turn.Thought != "" {
		send("", object{"thought": true, "text": turn.Thought})
	}
	for _, ran := range turn.Ran {
		send("", g.sign(object{"executableCode": object{"id": "ran", "language": "PYTHON", "code": ran.Code}}))
		send("", object{"codeExecutionResult": object{"id": "ran", "outcome": ran.Outcome, "output": ran.Output}})
		if ran.PNG != nil {
			send("", object{"inlineData": object{"mimeType": "image/png", "data": ran.PNG}})
		}
	}
	for _, piece := range pieces(turn.Text) {
		send("", object{"text": piece})
	}
	for i, call := range turn.Calls {
		function := object{"name": call.Name}
		if isObject([]byte(call.Arguments)) {
			function["args"] = json.RawMessage(call.Arguments)
		}
		if g.serial++; g.hasIDs {
			function["id"] = fmt.Sprintf("fc-%d", g.serial)
		}
		if part := (object{"functionCall": function}); i == 0 {
			send("", g.sign(part))
		} else {
			send("", part)
		}
	}
	last := object{"text": ""}
	if len(turn.Calls) == 0 {
		g.sign(last)
	}
	switch turn.End {
	case Dropped:
	case Overloaded:
		out.send("", encode(g.failure(http.StatusServiceUnavailable, "overloaded")))
	default:
		send(cmp.Or(map[End]string{CutOff: "MAX_TOKENS", Blocked: "SAFETY"}[turn.End], "STOP"), last)
	}
}
