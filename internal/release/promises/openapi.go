package main

import (
	"encoding/json"
	"path"
	"strings"
)

// document is as much of OpenAPI as the server writes.
type document struct {
	Paths      map[string]map[string]operation
	Components struct{ Schemas map[string]*schema }
}

type operation struct {
	OperationID string
	Security    []any // empty, but not nil, on a public route
	Parameters  []struct {
		Name, In string
		Required bool
		Schema   *schema
	}
	RequestBody body
	Responses   map[string]body
}

type body struct {
	Required bool
	Content  map[string]struct{ Schema *schema }
}

type schema struct {
	Ref                         string `json:"$ref"`
	Type                        any    // a name, or a list of them
	Format, ContentEncoding     string
	Enum                        []json.RawMessage
	Required                    []string
	Properties                  map[string]*schema
	Items, AdditionalProperties *schema
}

// UnmarshalJSON reads the schemas true and false as nothing to describe.
func (s *schema) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return nil
	}
	type plain schema
	return json.Unmarshal(data, (*plain)(s))
}

func (d *document) describe() []byte {
	w := walker{d, facts{}}
	for route, operations := range d.Paths {
		for method, o := range operations {
			w.operation(strings.ToUpper(method)+" "+route, o)
		}
	}
	for name := range d.Components.Schemas {
		if !w.facts["request "+name] { // no route refers to the events of a stream
			w.component(name, false)
		}
	}
	return w.text()
}

type walker struct {
	*document
	facts
}

func (w walker) operation(name string, o operation) {
	w.add("%s", name)
	w.add("%s is named %s", name, o.OperationID)
	if o.Security == nil || len(o.Security) > 0 {
		w.add("%s needs a token", name)
	}
	for _, parameter := range o.Parameters {
		w.schema(name+" "+parameter.In+" "+parameter.Name, parameter.Schema, true)
		if parameter.Required {
			w.add("%s needs %s", name, parameter.Name)
		}
	}
	if o.RequestBody.Required {
		w.add("%s needs a body", name)
	}
	for mediaType, content := range o.RequestBody.Content {
		w.schema(name+" body "+mediaType, content.Schema, true)
	}
	for status, response := range o.Responses {
		if len(response.Content) == 0 {
			w.add("%s %s", name, status)
		}
		for mediaType, content := range response.Content {
			w.schema(name+" "+status+" "+mediaType, content.Schema, false)
		}
	}
}

func (w walker) component(name string, request bool) {
	subject := "answer " + name
	if request {
		subject = "request " + name
	}
	if !w.facts[subject] {
		w.add("%s", subject)
		w.schema(subject, w.Components.Schemas[name], request)
	}
}

// schema describes a value. A request may come to demand less, and an answer to give more.
func (w walker) schema(subject string, s *schema, request bool) {
	switch {
	case s == nil:
		return
	case s.Ref != "":
		w.add("%s is %s", subject, path.Base(s.Ref))
		w.component(path.Base(s.Ref), request)
	case s.Type != nil:
		w.add("%s is %v%s", subject, s.Type, strings.TrimRight(" "+s.Format+s.ContentEncoding, " "))
	}
	if request && (s.Properties != nil || s.Type == "string") { // the subjects that can come to need something
		w.add("%s", subject)
	}
	if request && s.Enum != nil {
		w.add("%s needs a listed value", subject)
	}
	for _, value := range s.Enum {
		w.add("%s may be %s", subject, value)
	}
	for _, name := range s.Required {
		if request {
			w.add("%s needs %s", subject, name)
		} else {
			w.add("%s always has %s", subject, name)
		}
	}
	for name, property := range s.Properties {
		if property.Type == nil && property.Ref == "" {
			w.add("%s.%s is any JSON", subject, name)
		}
		w.schema(subject+"."+name, property, request)
	}
	w.schema(subject+"[]", s.Items, request)
	w.schema(subject+".*", s.AdditionalProperties, request)
}
