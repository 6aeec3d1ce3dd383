package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

func TestTheModelCallsTheCallersOwnTools(t *testing.T) {
	talk, _ := fakeTalk(t)
	calls := 0
	talk.Tools = []cellar.Function{{
		Name: "stock", Schema: json.RawMessage(`{"type":"object","properties":{"id":{"type":"integer"}},"required":["id"]}`),
		Call: func(_ context.Context, arguments json.RawMessage) (any, error) {
			if calls++; string(arguments) == `{"id":0}` {
				return nil, errors.New("no such item")
			}
			return map[string]int{"left": 3}, nil
		},
	}}
	reply := runs("print(1)")
	for _, arguments := range []string{`{"id":0}`, `{"id":"x"}`, `{"id":1,"ID":"x"}`, `{"id":1}`} {
		reply.Message.Parts = append(reply.Message.Parts, agent.Part{ToolCall: &agent.ToolCall{Name: "stock", Arguments: arguments}})
	}
	talk.ask(agent.Prompt("go"), reply)
	results, offered := talk.results(), talk.lastRequest().Tools
	equal(t, []string{offered[0].Name, offered[len(offered)-1].Name}, []string{agent.ToolRunPython, "stock"})
	equal(t, results[1], "Failed: no such item")
	contains(t, results[2], "Not run", "schema")
	contains(t, results[3], `no parameter "ID"`)
	equal(t, results[4], `{"left":3}`)
	equal(t, calls, 2)

	talk.Tools[0].Name = agent.ToolRunPython
	_, err := agent.New(talk.Config)
	fails(t, err, "taken")
}
