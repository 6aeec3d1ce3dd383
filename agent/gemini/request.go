package gemini

import (
	"encoding/json"

	"google.golang.org/genai"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// unsigned is Google's stand-in signature for a call that another model made.
const unsigned = "skip_thought_signature_validator"

func (m *Model) settings(request agent.Request) *genai.GenerateContentConfig {
	settings := &genai.GenerateContentConfig{MaxOutputTokens: m.maxTokens}
	if m.thinking != "" {
		settings.ThinkingConfig = &genai.ThinkingConfig{ThinkingLevel: m.thinking}
	}
	if request.Instruction != "" {
		settings.SystemInstruction = genai.NewContentFromText(request.Instruction, genai.RoleUser)
	}
	var functions []*genai.FunctionDeclaration
	for _, tool := range request.Tools {
		functions = append(functions, &genai.FunctionDeclaration{Name: tool.Name, Description: tool.Description, ParametersJsonSchema: tool.Schema})
	}
	if len(functions) > 0 {
		settings.Tools = append(settings.Tools, &genai.Tool{FunctionDeclarations: functions})
	}
	if request.RunCode {
		settings.Tools = append(settings.Tools, &genai.Tool{CodeExecution: &genai.ToolCodeExecution{}})
	}
	return settings
}

func (m *Model) contents(history []agent.Message) []*genai.Content {
	var contents []*genai.Content
	add := func(role string, parts []*genai.Part) {
		if len(parts) > 0 {
			contents = append(contents, &genai.Content{Role: role, Parts: parts})
		}
	}
	sentIDs := map[string]string{} // a response has an id only if its call had one
	for _, message := range history {
		var responses, parts []*genai.Part
		for _, part := range message.Parts {
			if result := part.ToolResult; result != nil {
				responses = append(responses, response(result, sentIDs[result.CallID]))
			} else if converted := convert(part, message.Origin == m.origin()); converted != nil {
				if converted.FunctionCall != nil && part.ToolCall != nil {
					sentIDs[part.ToolCall.ID] = converted.FunctionCall.ID
				}
				parts = append(parts, converted)
			}
		}
		// The turn after calls must hold their responses and nothing else.
		add(genai.RoleUser, responses)
		add(string(message.Role), parts)
	}
	return contents
}

func response(result *agent.ToolResult, id string) *genai.Part {
	field := "output"
	if result.Failed {
		field = "error"
	}
	return &genai.Part{FunctionResponse: &genai.FunctionResponse{ID: id, Name: result.Name, Response: map[string]any{field: result.Text}}}
}

// convert returns nil for a part with nothing to send. A part's Native is the
// service's own part, less any text or image, which the agent may edit.
func convert(part agent.Part, isOwn bool) *genai.Part {
	converted := &genai.Part{}
	if isOwn && part.Native != nil && json.Unmarshal(part.Native, converted) != nil {
		converted = &genai.Part{}
	}
	switch {
	case part.Text != "":
		converted.Text = part.Text
	case part.Image != nil:
		converted.InlineData = &genai.Blob{MIMEType: part.Image.MIMEType, Data: part.Image.Content}
	case part.File != nil:
		converted.InlineData = &genai.Blob{MIMEType: part.File.MIMEType, Data: part.File.Content}
	case part.ToolCall != nil && converted.FunctionCall == nil:
		converted.FunctionCall, converted.ThoughtSignature = &genai.FunctionCall{Name: part.ToolCall.Name}, []byte(unsigned)
		_ = json.Unmarshal([]byte(service.Arguments(part.ToolCall)), &converted.FunctionCall.Args)
	case part.Code != nil && converted.ExecutableCode == nil:
		converted.ExecutableCode = &genai.ExecutableCode{Code: part.Code.Source, Language: genai.LanguagePython}
	case part.Result != nil && converted.CodeExecutionResult == nil:
		converted.CodeExecutionResult = &genai.CodeExecutionResult{Outcome: genai.OutcomeOK, Output: agent.FormatResult(part.Result)}
	case converted.Text == "" && converted.FunctionCall == nil && converted.ExecutableCode == nil && converted.CodeExecutionResult == nil:
		return nil
	}
	return converted
}
