package agent

import (
	"encoding/json"
	"fmt"
	"strings"
)

// The names of the tools.
const (
	ToolRunPython  = "run_python"  // takes "code"
	ToolRunShell   = "run_shell"   // takes "command"
	ToolPythonExec = "python_exec" // takes "code"
)

// Tool defines a tool for a model.
type Tool struct {
	Name        string
	Description string
	// Schema is the JSON Schema of the arguments.
	Schema json.RawMessage
}

// ToolCall is a model's request to use a tool.
type ToolCall struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// Arguments is the JSON that the model wrote, which may be malformed.
	Arguments string `json:"arguments"`
}

// Code is Python or a command line that a model wants to run.
type Code struct {
	Source string `json:"source"`
	Shell  bool   `json:"shell,omitempty"`
}

// Code returns what the call asks to run. Its error is written for the model.
func (c ToolCall) Code() (Code, error) {
	parameter := "code"
	switch c.Name {
	case ToolRunShell:
		parameter = "command"
	case ToolRunPython, ToolPythonExec:
	default:
		return Code{}, fmt.Errorf("there is no tool named %.64q", c.Name)
	}
	var arguments map[string]any
	err := json.Unmarshal([]byte(c.Arguments), &arguments)
	source, _ := arguments[parameter].(string)
	if err != nil || strings.TrimSpace(source) == "" {
		return Code{}, fmt.Errorf(`the arguments of %s must be a JSON object with one string that is not empty: {%q: "..."}`, c.Name, parameter)
	}
	return Code{Source: source, Shell: c.Name == ToolRunShell}, nil
}

func newTool(name, description, parameter, meaning string) Tool {
	schema := fmt.Sprintf(`{"type":"object","properties":{%q:{"type":"string","description":%q}},"required":[%[1]q],"additionalProperties":false}`,
		parameter, meaning)
	return Tool{Name: name, Description: description, Schema: json.RawMessage(schema)}
}
