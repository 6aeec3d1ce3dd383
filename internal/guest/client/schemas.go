package client

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// maxSteps bounds how many subschemas are tried on one value. References can make that
// number exponential, or endless, and a validator that runs out of stack ends the process.
const maxSteps = 10_000

var errTooManySteps = fmt.Errorf("its references lead in a circle, or try over %d subschemas on one value: use fewer of them", maxSteps)

// steps counts the work of validating against a schema, before any is done.
type steps struct {
	root    any
	anchors map[string][]any
	counted map[reference]int
}

type reference struct {
	target string
	depth  int
}

// checkSteps refuses a schema that is too slow for arguments that are nested depth levels deep.
func checkSteps(schema json.RawMessage, depth int) error {
	s := steps{anchors: map[string][]any{}, counted: map[reference]int{}}
	if len(schema) == 0 || json.Unmarshal(schema, &s.root) != nil {
		return nil
	}
	if ids, references := s.survey(s.root, true); !references {
		return nil
	} else if ids {
		return errors.New("it has references, and an $id below its top: remove that, and refer to parts as #/$defs/NAME")
	}
	if s.count(s.root, depth) > maxSteps {
		return errTooManySteps
	}
	return nil
}

// survey notes the anchors, and reports whether there are inner ids and references.
func (s *steps) survey(value any, top bool) (ids, references bool) {
	object, _ := value.(map[string]any)
	for key, member := range object {
		if name, isText := member.(string); isText {
			ids = ids || key == "$id" && !top
			references = references || key == "$ref" || key == "$dynamicRef"
			if key == "$anchor" || key == "$dynamicAnchor" || key == "$id" && strings.HasPrefix(name, "#") {
				name = strings.TrimPrefix(name, "#")
				s.anchors[name] = append(s.anchors[name], value)
			}
		}
	}
	for _, member := range members(value) {
		innerIDs, innerReferences := s.survey(member, false)
		ids, references = ids || innerIDs, references || innerReferences
	}
	return ids, references
}

func members(value any) (all []any) {
	if object, ok := value.(map[string]any); ok {
		for _, member := range object {
			all = append(all, member)
		}
		return all
	}
	all, _ = value.([]any)
	return all
}

// count returns the most subschemas that are tried along one path into a value.
func (s *steps) count(schema any, depth int) int {
	if depth < 0 {
		return 0
	}
	total := 1
	if list, ok := schema.([]any); ok {
		for _, each := range list {
			total += s.count(each, depth)
		}
	}
	object, _ := schema.(map[string]any)
	for key, member := range object {
		switch key {
		case "$ref", "$dynamicRef":
			target, _ := member.(string)
			total += s.follow(reference{target, depth})
		case "allOf", "anyOf", "oneOf", "not", "if", "then", "else":
			total += s.count(member, depth)
		case "dependentSchemas", "dependencies":
			total += s.count(members(member), depth)
		case "patternProperties":
			total += s.count(members(member), depth-1)
		case "items", "additionalItems", "contains", "additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties":
			total += s.count(member, depth-1)
		case "properties", "prefixItems": // a path goes through one of them
			most := 0
			for _, each := range members(member) {
				most = max(most, s.count(each, depth-1))
			}
			total += most
		}
	}
	return min(total, maxSteps+1)
}

func (s *steps) follow(r reference) int {
	if _, known := s.counted[r]; !known {
		s.counted[r] = maxSteps + 1 // which stands if the reference leads back to itself
		s.counted[r] = s.count(s.find(r.target), r.depth)
	}
	return s.counted[r]
}

// find returns what a reference within the schema stands for.
func (s *steps) find(target string) any {
	parsed, err := url.Parse(target)
	if err != nil {
		return nil
	} else if parsed.Fragment != "" && parsed.Fragment[0] != '/' {
		return s.anchors[parsed.Fragment]
	}
	found := s.root
	for _, name := range strings.Split(parsed.Fragment, "/")[1:] {
		if object, ok := found.(map[string]any); ok {
			found = object[strings.NewReplacer("~1", "/", "~0", "~").Replace(name)]
		} else if index, err := strconv.Atoi(name); err == nil && index >= 0 && index < len(members(found)) {
			found = members(found)[index]
		} else {
			return nil
		}
	}
	return found
}
