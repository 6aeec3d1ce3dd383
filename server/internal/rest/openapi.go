package rest

import (
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/schema"
)

var pathParameters = map[string]string{
	"id":        "The sandbox's id.",
	"snapshot":  "The snapshot's id or name.",
	"kernel":    "The kernel's name.",
	"path":      "Relative to the workspace, or absolute below /tmp or /home/user with its first slash encoded.",
	"name":      "The artifact's name.",
	"execution": "The execution_id that the call was given.",
	"pid":       "The background command's pid.",
	"preview":   "The preview's id.",
	"port":      "A TCP port in the sandbox. Binary messages carry its bytes, and a text message ends one direction.",
	"call":      "The id in the call event.",
}

const streamDescription = "Server-sent events: stdout, stderr, display and value (Output), clear, call (Call), stdin, and last result (Result) or error (Problem)."

// openAPI describes routes from the types that their handlers take and give.
func openAPI(routes []*route) (anyJSON, error) {
	components := &components{schemas: map[string]*jsonschema.Schema{}}
	paths := map[string]anyJSON{}
	for _, route := range routes {
		path := strings.ReplaceAll(route.path, "...}", "}")
		if paths[path] == nil {
			paths[path] = anyJSON{}
		}
		paths[path][strings.ToLower(route.method)] = components.operation(route)
	}
	components.refer(reflect.TypeFor[api.Output](), false)
	components.refer(reflect.TypeFor[api.Call](), false)
	return anyJSON{
		"openapi":  "3.1.0",
		"info":     anyJSON{"title": "Cellar", "version": "1", "description": "Isolated, stateful Python for language models."},
		"servers":  []anyJSON{{"url": "/"}},
		"security": []anyJSON{{"token": []string{}}},
		"paths":    paths,
		"components": anyJSON{
			"securitySchemes": anyJSON{"token": anyJSON{"type": "http", "scheme": "bearer"}},
			"schemas":         components.schemas,
		},
	}, components.err
}

// components gathers the schemas that operations refer to.
type components struct {
	schemas map[string]*jsonschema.Schema
	err     error
}

func (c *components) operation(route *route) anyJSON {
	responses := anyJSON{"default": anyJSON{
		"description": "A problem.",
		"content":     anyJSON{api.ProblemType: anyJSON{"schema": c.refer(reflect.TypeFor[api.Problem](), false)}},
	}}
	operation := anyJSON{"operationId": route.name, "summary": route.summary, "responses": responses}
	if parameters := parametersOf(route); len(parameters) > 0 {
		operation["parameters"] = parameters
	}
	if route.Public {
		operation["security"] = []anyJSON{}
	}
	if route.takes != nil {
		content := c.content(route.takes, true)
		body := c.schemas[route.takes.Name()] // nil for raw bytes
		operation["requestBody"] = anyJSON{"required": body == nil || len(body.Required) > 0, "content": content}
	}
	if route.gives == nil {
		responses["204"] = anyJSON{"description": "Done."}
		return operation
	}
	content := c.content(route.gives, false)
	if route.streams {
		content[api.EventStream] = anyJSON{"schema": anyJSON{"type": "string", "description": streamDescription}}
	}
	responses[strconv.Itoa(route.status)] = anyJSON{"description": "The answer.", "content": content}
	if route.creates {
		responses["201"] = anyJSON{"description": "Made just now.", "content": content}
	}
	return operation
}

func parametersOf(route *route) (parameters []anyJSON) {
	for _, match := range regexp.MustCompile(`\{(\w+)`).FindAllStringSubmatch(route.path, -1) {
		kind := "string"
		if match[1] == "pid" || match[1] == "port" {
			kind = "integer"
		}
		parameters = append(parameters, anyJSON{
			"name": match[1], "in": "path", "required": true, "description": pathParameters[match[1]], "schema": anyJSON{"type": kind},
		})
	}
	for _, query := range route.query {
		parameters = append(parameters, anyJSON{
			"name": query.name, "in": "query", "required": query.required, "description": query.description, "schema": anyJSON{"type": query.kind},
		})
	}
	return parameters
}

func (c *components) content(body reflect.Type, request bool) anyJSON {
	switch body {
	case reflect.TypeFor[rawBytes]():
		return anyJSON{"application/octet-stream": anyJSON{"schema": anyJSON{"type": "string", "format": "binary"}}}
	case reflect.TypeFor[plainText]():
		return anyJSON{"text/plain": anyJSON{"schema": anyJSON{"type": "string"}}}
	case reflect.TypeFor[anyJSON]():
		return anyJSON{"application/json": anyJSON{"schema": anyJSON{"type": "object"}}}
	case reflect.TypeFor[opened]():
		body = reflect.TypeFor[api.Sandbox]()
	}
	return anyJSON{"application/json": anyJSON{"schema": c.refer(body, request)}}
}

func (c *components) refer(body reflect.Type, request bool) anyJSON {
	if c.schemas[body.Name()] == nil && c.err == nil {
		c.schemas[body.Name()], c.err = schema.Of(body, request)
	}
	return anyJSON{"$ref": "#/components/schemas/" + body.Name()}
}
