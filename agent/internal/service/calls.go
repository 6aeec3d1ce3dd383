package service

import (
	"cmp"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cellar/cellar/agent"
)

const maxIdentifier = 64

// Arguments returns a call's arguments for a history. Servers parse them again,
// and would refuse the whole request for the malformed ones that a model once wrote.
func Arguments(call *agent.ToolCall) string {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(call.Arguments), &object) != nil || object == nil {
		return "{}"
	}
	return call.Arguments
}

// Identifier makes a call's id, or a tool name that a model made up, fit to be sent back.
func Identifier(text string) string {
	text = strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r) || r == '-') {
			return r
		}
		return '_'
	}, cmp.Or(text, "_"))
	return text[:min(len(text), maxIdentifier)]
}
