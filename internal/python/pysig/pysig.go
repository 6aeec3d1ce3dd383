// Package pysig derives a Python signature from a JSON Schema.
package pysig

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cellar/cellar/internal/text/jsonshape"
)

const (
	maxSchemaSize = 64 << 10
	// MaxSchemaDepth keeps decoding quick, as each level reads all that is below it.
	MaxSchemaDepth = 32
)

// ToolsFunction names the host function behind the module cellar_tools. Code does not see the function itself.
const ToolsFunction = "_cellar_tools"

// Parameter is one property of a schema.
type Parameter struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Required bool   `json:"required"`
}

var keywords = strings.Fields(`False None True and as assert async await break class continue def del elif else
	except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield`)

// CheckName reports why name cannot be a Python function or parameter.
func CheckName(name string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"
	if name == "" || len(name) > 64 || strings.Trim(name, allowed) != "" || name[0] <= '9' || slices.Contains(keywords, name) {
		return fmt.Errorf("%.70q is not a Python name: use up to 64 letters, digits and underscores, and no keyword", name)
	}
	return nil
}

// Parameters lists an object schema's properties: required ones first, otherwise as written.
func Parameters(schema json.RawMessage) ([]Parameter, error) {
	if len(schema) == 0 {
		return nil, nil
	}
	if len(schema) > maxSchemaSize {
		return nil, fmt.Errorf("the schema is %d bytes: keep it within %d", len(schema), maxSchemaSize)
	}
	if jsonshape.Of(schema, MaxSchemaDepth+1).Depth > MaxSchemaDepth {
		return nil, fmt.Errorf("the schema is nested over %d levels deep: move its inner parts to $defs", MaxSchemaDepth)
	}
	var object struct {
		Type       string
		Properties json.RawMessage
		Required   []string
	}
	errShape := errors.New(`the schema does not describe an object: write it like {"type":"object","properties":{"id":{"type":"integer"}}}`)
	if err := json.Unmarshal(schema, &object); err != nil || object.Type != "" && object.Type != "object" {
		return nil, errShape
	}
	if len(object.Properties) == 0 || string(object.Properties) == "null" {
		object.Properties = json.RawMessage("{}")
	}
	// A map would lose the order.
	decoder := json.NewDecoder(bytes.NewReader(object.Properties))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, errShape
	}
	var required, optional []Parameter
	seen := map[string]bool{}
	for decoder.More() {
		token, _ := decoder.Token()
		name, _ := token.(string)
		var property any
		if err := errors.Join(CheckName(name), decoder.Decode(&property)); err != nil {
			return nil, err
		}
		if seen[name] {
			return nil, fmt.Errorf("the schema has the property %q twice: remove one", name)
		}
		seen[name] = true
		if slices.Contains(object.Required, name) {
			required = append(required, Parameter{name, Annotation(property), true})
		} else {
			optional = append(optional, Parameter{name, Annotation(property), false})
		}
	}
	for _, name := range object.Required {
		if !seen[name] {
			return nil, fmt.Errorf("the schema requires %.70q, which is not among its properties: add it there", name)
		}
	}
	return append(required, optional...), nil
}

var pythonTypes = map[string]string{
	"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "object": "dict", "array": "list",
}

// Annotation returns the Python type for a property's schema, or "" if it may be anything.
func Annotation(property any) string {
	schema, _ := property.(map[string]any)
	kinds, isList := schema["type"].([]any)
	if !isList {
		kinds = []any{schema["type"]}
	}
	var names []string
	seen := map[string]bool{}
	for _, kind := range kinds {
		text, _ := kind.(string)
		if seen[text] { // or lists in lists would double at each level
			continue
		}
		seen[text] = true
		name := pythonTypes[text]
		if name == "" {
			return ""
		}
		if name == "list" {
			if item := Annotation(schema["items"]); item != "" {
				name = "list[" + item + "]"
			}
		}
		names = append(names, name)
	}
	return strings.Join(names, " | ")
}

// Format writes a signature such as "lookup(id: int, fields: list[str] = ...)".
func Format(name string, parameters []Parameter) string {
	parts := make([]string, len(parameters))
	for i, parameter := range parameters {
		parts[i] = parameter.Name
		if parameter.Type != "" {
			parts[i] += ": " + parameter.Type
		}
		if !parameter.Required {
			parts[i] += " = ..."
		}
	}
	return name + "(" + strings.Join(parts, ", ") + ")"
}
