package service

import (
	"encoding/json"

	"github.com/cellar/cellar/agent"
)

// Arguments returns a call's arguments for a history. Servers parse them again,
// and would refuse the whole request for the malformed ones that a model once wrote.
func Arguments(call *agent.ToolCall) string {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(call.Arguments), &object) != nil || object == nil {
		return "{}"
	}
	return call.Arguments
}
