package codemode

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/calling"
	"github.com/cellar/cellar/internal/python/pysig"
)

// maxDescribed is the size up to which a model is given every tool's signature unasked.
const maxDescribed = 3000

// request is what the guest's module cellar_tools sends. A saved sandbox may send it to a later release.
type request struct {
	Action, Server, Tool, Query string
	Arguments                   map[string]json.RawMessage
}

const requestSchema = `{"type":"object","required":["action"],"properties":{"action":{"type":"string"},
"server":{"type":"string"},"tool":{"type":"string"},"query":{"type":"string","maxLength":1000},"arguments":{"type":"object"}}}`

// Function returns the host function behind the module cellar_tools, for
// [cellar.Spec.Functions]. Its description tells a model how to find and call the tools.
func (t *Tools) Function() cellar.Function {
	return cellar.Function{Name: pysig.ToolsFunction, Description: t.describe(), Schema: json.RawMessage(requestSchema), Call: t.answer}
}

func (t *Tools) describe() string {
	const usage = "Outside tools are Python functions here: `from cellar_tools import SERVER`, then `SERVER.TOOL(name=value)`. " +
		"Each returns a dict if its result is structured, and otherwise text; a failure raises `cellar_tools.ToolError`. " +
		"Loop over and filter their results in code, and print only what you need. `help(SERVER.TOOL)` describes one in full."
	if all := strings.Join(lines(t.all()), "\n- "); len(all) <= maxDescribed {
		return usage + " The tools:\n- " + all
	}
	description := usage + " Find tools with `cellar_tools.search(\"some words\")`, which gives their signatures. The servers:"
	for _, server := range t.servers {
		names := ""
		for _, each := range server.tools {
			if len(names)+len(each.Name) > min(300, maxDescribed/2/len(t.servers)) {
				names += ", …"
				break
			}
			names += ", " + each.Name
		}
		description += fmt.Sprintf("\n- %s, with %d tools%s", server.python, len(server.tools), strings.Replace(names, ",", ":", 1))
	}
	return description
}

func lines(tools []*tool) []string {
	lines := []string{}
	for _, each := range tools {
		lines = append(lines, each.line())
	}
	return lines
}

func (t *Tools) answer(ctx context.Context, arguments json.RawMessage) (any, error) {
	var r request
	if err := json.Unmarshal(arguments, &r); err != nil {
		return nil, err
	}
	switch r.Action {
	case "names":
		names := map[string][]string{}
		for _, server := range t.servers {
			names[server.python] = []string{}
			for _, each := range server.tools {
				names[server.python] = append(names[server.python], each.Name)
			}
		}
		return names, nil
	case "search":
		return lines(t.search(r.Server, r.Query)), nil
	}
	for _, server := range t.servers {
		at := slices.IndexFunc(server.tools, func(each *tool) bool { return each.Name == r.Tool })
		if server.python != r.Server || at < 0 {
			continue
		} else if r.Action == "call" {
			return t.call(ctx, server.tools[at], r.Arguments)
		}
		return server.tools[at], nil
	}
	return nil, errors.New("there is no such tool")
}

// search ranks tools by the words that they have. A word counts for more in a name, and the rarer it is.
func (t *Tools) search(server, query string) []*tool {
	tools := slices.DeleteFunc(t.all(), func(each *tool) bool { return server != "" && each.server.python != server })
	words := strings.FieldsFunc(strings.ToLower(query), func(r rune) bool { return strings.ContainsRune(" \t\n_-.,", r) })
	if len(words) == 0 {
		return tools
	}
	scores := map[*tool]float64{}
	for _, word := range words[:min(len(words), 16)] {
		if len(word) > 3 {
			word = strings.TrimSuffix(word, "s")
		}
		found := map[*tool]float64{}
		for _, each := range tools {
			if strings.Contains(strings.ToLower(each.server.python+"."+each.Name), word) {
				found[each] = 3
			} else if strings.Contains(strings.ToLower(each.Help), word) {
				found[each] = 1
			}
		}
		for each, weight := range found {
			scores[each] += weight / float64(len(found))
		}
	}
	tools = slices.DeleteFunc(tools, func(each *tool) bool { return scores[each] == 0 })
	slices.SortStableFunc(tools, func(a, b *tool) int { return cmp.Compare(scores[b], scores[a]) })
	return tools
}

func (t *Tools) call(ctx context.Context, called *tool, given map[string]json.RawMessage) (any, error) {
	cell := calling.Of(ctx)
	if cell == nil {
		return nil, errors.New("tools can be called only while a cell runs: wait for your threads in the cell")
	} else if cell.ToolCalls.Add(1) > int64(t.config.MaxCalls) {
		return nil, fmt.Errorf("not called, as one cell may make only %d tool calls: make fewer", t.config.MaxCalls)
	}
	arguments, err := called.arguments(given)
	if err != nil {
		return nil, err
	}
	if t.config.Approve != nil && (len(t.config.Confirm) == 0 || called.matches(t.config.Confirm)) {
		call := Call{called.server.name, called.name, slices.Clone(arguments), cell.Sandbox, cell.Key, cell.Tenant}
		if err := cmp.Or(t.config.Approve(ctx, call), ctx.Err()); err != nil {
			return nil, fmt.Errorf("not approved: %w", err)
		}
	}
	result, err := called.server.call(ctx, &mcp.CallToolParams{Name: called.name, Arguments: arguments})
	switch {
	case err != nil:
		return nil, err
	case result.IsError:
		var said []string
		for _, content := range result.Content {
			if text, ok := content.(*mcp.TextContent); ok {
				said = append(said, text.Text)
			}
		}
		if len(said) == 0 && result.StructuredContent != nil {
			why, _ := json.Marshal(result.StructuredContent) // it came as JSON
			said = append(said, string(why))
		}
		return nil, errors.New(cmp.Or(strings.Join(said, "\n"), "it failed, and did not say why"))
	case result.StructuredContent != nil:
		return map[string]any{"value": result.StructuredContent}, nil
	}
	return map[string]any{"content": result.Content}, nil
}
