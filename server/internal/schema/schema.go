// Package schema describes the API's types in JSON Schema, for the OpenAPI document and for MCP.
package schema

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cellar/cellar"
)

// Of describes a type's JSON. A request's objects are closed, and an answer's may grow.
func Of(body reflect.Type, request bool) (*jsonschema.Schema, error) {
	schema, err := jsonschema.ForType(body, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[json.RawMessage](): {Description: "Any JSON."},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[cellar.Display]():  {Type: "object", Description: "A Jupyter MIME bundle. Binary forms are in base64."},
		reflect.TypeFor[cellar.State]():    {Type: "string", Enum: []any{cellar.StateKept, cellar.StateRestored, cellar.StateLost}},
		reflect.TypeFor[cellar.Status](): {Type: "string", Enum: []any{
			cellar.StatusOK, cellar.StatusError, cellar.StatusTimeout, cellar.StatusCancelled, cellar.StatusOutOfMemory, cellar.StatusCrashed,
		}},
	}})
	if err == nil {
		tidy(schema, request)
	}
	return schema, err
}

// tidy drops the null that Go's pointers and slices bring, which the API never sends.
func tidy(schema *jsonschema.Schema, closed bool) {
	if len(schema.Types) == 2 && schema.Types[0] == "null" {
		schema.Type, schema.Types = schema.Types[1], nil
	}
	if schema.Properties != nil && !closed {
		schema.AdditionalProperties = nil
	}
	for _, child := range append(slices.Collect(maps.Values(schema.Properties)), schema.Items) {
		if child != nil {
			tidy(child, closed)
		}
	}
}
