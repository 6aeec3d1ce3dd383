package codemode

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar/internal/python/pysig"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

const (
	maxParameters = 250
	maxHelp       = 16 << 10
	maxSummary    = 160
)

// tool is an MCP tool as a Python function. Its JSON is what the guest defines that from.
type tool struct {
	Name       string            `json:"name"`
	Parameters []pysig.Parameter `json:"parameters"`
	// More says that it takes other names than those of its parameters.
	More bool   `json:"more"`
	Help string `json:"help"`

	server      *connection
	name        string            // the server's for it
	properties  map[string]string // the server's name for each parameter
	description string
}

var notInNames = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// pythonName turns "get-user" into "get_user" and "from" into "from_", and takes that name.
func pythonName(name string, taken map[string]bool) string {
	name = strings.TrimLeft(notInNames.ReplaceAllString(name, "_"), "_")
	if name = name[:min(len(name), 56)]; name == "" || name[0] <= '9' {
		name = "n" + name
	}
	for taken[name] || len(name) <= 64 && pysig.CheckName(name) != nil {
		name += "_"
	}
	taken[name] = true
	return name
}

func noSlashes(name string) string { return strings.ReplaceAll(name, "/", "\x00") }

func newTool(server *connection, given *mcp.Tool, taken map[string]bool) *tool {
	t := &tool{server: server, name: given.Name, Name: pythonName(given.Name, taken), description: given.Description, properties: map[string]string{}}
	schema, _ := given.InputSchema.(map[string]any)
	found := fields{root: schema, properties: map[string]any{}}
	found.add(schema, true)
	properties := found.properties
	var names []string
	for _, name := range found.required {
		if name, ok := name.(string); ok && !slices.Contains(names, name) && len(names) < maxParameters {
			names = append(names, name)
		}
	}
	needed := len(names)
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		if !slices.Contains(names[:needed], name) {
			names = append(names, name)
		}
	}
	t.More = found.open || !found.described || len(names) > maxParameters
	help, parameters := []string{given.Description}, map[string]bool{}
	for i, name := range names[:min(len(names), maxParameters)] {
		parameter := pysig.Parameter{Name: pythonName(name, parameters), Type: annotation(properties[name]), Required: i < needed}
		t.Parameters, t.properties[parameter.Name] = append(t.Parameters, parameter), name
		if about := describe(properties[name]); about != "" {
			help = append(help, parameter.Name+": "+about)
		}
	}
	if definitions := schema["$defs"]; definitions != nil {
		help = append(help, "Definitions: "+asJSON(definitions))
	}
	if given.OutputSchema != nil {
		help = append(help, "Returns a value with the schema "+asJSON(given.OutputSchema))
	}
	t.Help, _ = clip.Middle(strings.TrimSpace(strings.Join(help, "\n")), maxHelp)
	return t
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // it was decoded from JSON
	return string(text)
}

// annotation adds choices to what a host function's signature would show.
func annotation(property any) string {
	schema, _ := property.(map[string]any)
	if choices, _ := schema["enum"].([]any); len(choices) > 0 && len(asJSON(choices)) <= maxSummary &&
		!slices.ContainsFunc(choices, func(choice any) bool { _, text := choice.(string); return !text }) {
		return "Literal" + strings.ReplaceAll(asJSON(choices), `","`, `", "`)
	}
	options, _ := schema["anyOf"].([]any)
	var types []string
	for _, option := range options {
		types = append(types, pysig.Annotation(option))
	}
	if len(types) == 0 || slices.Contains(types, "") {
		return pysig.Annotation(property)
	}
	return strings.Join(slices.Compact(types), " | ")
}

// describe gives a parameter's description, and what its schema says beyond its type.
func describe(property any) string {
	schema, _ := property.(map[string]any)
	description, _ := schema["description"].(string)
	rest := maps.Clone(schema)
	for _, shown := range []string{"description", "title", "type"} {
		delete(rest, shown)
	}
	if len(rest) == 0 {
		return description
	}
	return strings.TrimSpace(description + " " + asJSON(rest))
}

// line is the tool's signature, and the start of its description.
func (t *tool) line() string {
	line, _ := clip.Middle(t.server.python+"."+pysig.Format(t.Name, t.Parameters), 4*maxSummary)
	summary, _, _ := strings.Cut(strings.TrimSpace(t.description), "\n")
	if sentence, _, cut := strings.Cut(summary, ". "); cut {
		summary = sentence + "."
	}
	if len(summary) > maxSummary {
		summary = strings.ToValidUTF8(summary[:maxSummary], "") + "…"
	}
	if summary != "" {
		line += ": " + summary
	}
	return terminal.Line(line)
}

// arguments returns those of a Python call, under the server's names.
func (t *tool) arguments(given map[string]json.RawMessage) (json.RawMessage, error) {
	renamed := map[string]json.RawMessage{}
	for name, value := range given {
		if original, ok := t.properties[name]; ok {
			name = original
		} else if !t.More { // a server may take "Path" for the "path" that was approved
			return nil, fmt.Errorf("it takes no argument %.80q: see its help", name)
		}
		renamed[name] = value
	}
	return json.RawMessage(asJSON(renamed)), nil
}
