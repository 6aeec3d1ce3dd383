package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cellar/cellar"
)

// maxToolText bounds what a model reads of one call to the caller's tool.
const maxToolText = 16 << 10

// ownTool is one of Config.Tools, with its schema ready.
type ownTool struct {
	cellar.Function
	schema *jsonschema.Resolved
}

var toolName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]{0,63}$`) }) // what every provider takes

func newOwnTools(config *Config) (tools []ownTool, err error) {
	taken := []string{ToolRunPython, ToolRunShell, ToolPythonExec}
	if config.Link != nil {
		taken = append(taken, ToolStartServer)
	}
	for _, function := range config.Tools {
		if len(function.Schema) == 0 {
			function.Schema = json.RawMessage(`{"type":"object","properties":{}}`)
		}
		tool, schema := ownTool{Function: function}, &jsonschema.Schema{}
		switch {
		case config.Protocol != ProtocolTools:
			return nil, errors.New("only the tools protocol can offer Config.Tools: use that, or make them host functions")
		case !toolName().MatchString(function.Name) || slices.Contains(taken, function.Name):
			err = errors.New("its name is malformed or taken: use up to 64 letters, digits, dashes and underscores")
		case function.Call == nil:
			err = errors.New("it has no Call: set it")
		default:
			if err = json.Unmarshal(function.Schema, schema); err == nil {
				tool.schema, err = schema.Resolve(nil)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("the tool %.70q: %w", function.Name, err)
		}
		tools, taken = append(tools, tool), append(taken, function.Name)
	}
	return tools, nil
}

// callOwnTool tells the model of the tool's error. Only the end of ctx ends the run.
func (r *run) callOwnTool(ctx context.Context, tool ownTool, call ToolCall) (outcome, error) {
	if err := ctx.Err(); err != nil {
		return outcome{text: "The run was stopped before this call, which was not made.", failed: true}, err
	}
	var arguments map[string]any
	err := json.Unmarshal([]byte(cmp.Or(call.Arguments, "{}")), &arguments)
	if err == nil {
		err = tool.schema.Validate(arguments)
	}
	// encoding/json matches names in any case, so an unchecked "ID" could stand in for a checked "id".
	for name := range arguments {
		if properties := tool.schema.Schema().Properties; properties[name] == nil && tool.schema.Schema().AdditionalProperties == nil {
			err = fmt.Errorf("there is no parameter %.64q", name)
		}
	}
	if err != nil {
		return r.refuse(fmt.Errorf("the arguments do not fit the schema of %s: %w", tool.Name, err)), nil
	}
	r.emit(Event{Kind: EventToolCall, ToolCall: &call})
	value, err := tool.Call(ctx, json.RawMessage(cmp.Or(call.Arguments, "{}")))
	text, isText := value.(string)
	if err == nil && !isText {
		var encoded []byte
		encoded, err = json.Marshal(value)
		text = string(encoded)
	}
	if r.count(err == nil); err != nil {
		return outcome{text: "Failed: " + clipped(err.Error(), maxHintText), failed: true}, ctx.Err()
	}
	return outcome{text: cmp.Or(clipped(text, maxToolText), "Done.")}, nil
}
