package codemode

import "strings"

// maxSubschemas also ends a schema that refers to itself.
const maxSubschemas = 200

// fields gathers the arguments that a tool's schema names, in itself or in the schemas that it is made of.
type fields struct {
	root       map[string]any
	properties map[string]any
	required   []any
	described  bool // some part says which arguments there are
	open       bool // some part allows others
	seen       int
}

// add takes in a schema. One that is only an alternative is not binding, and requires nothing.
func (f *fields) add(value any, binding bool) {
	schema, _ := value.(map[string]any)
	if f.seen++; f.seen > maxSubschemas {
		return
	}
	properties, listed := schema["properties"].(map[string]any)
	for name, property := range properties {
		if earlier, known := f.properties[name]; !known {
			f.properties[name] = property
		} else if !binding {
			f.properties[name] = map[string]any{"anyOf": []any{earlier, property}}
		}
	}
	if required, _ := schema["required"].([]any); binding {
		f.required = append(f.required, required...)
	}
	others, stated := schema["additionalProperties"]
	f.described = f.described || listed || stated
	f.open = f.open || stated && others != false || schema["patternProperties"] != nil

	if reference, _ := schema["$ref"].(string); strings.HasPrefix(reference, "#/") {
		var target any = f.root
		for name := range strings.SplitSeq(reference[len("#/"):], "/") {
			parent, _ := target.(map[string]any)
			target = parent[name]
		}
		f.add(target, binding)
	}
	for _, keyword := range []string{"allOf", "anyOf", "oneOf"} {
		parts, _ := schema[keyword].([]any)
		for _, part := range parts {
			f.add(part, binding && keyword == "allOf")
		}
	}
}
