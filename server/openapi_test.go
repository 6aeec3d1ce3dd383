package server

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/cellar/cellar"
)

func TestTheDocumentDescribesRealBodies(t *testing.T) {
	r := newRig(t)
	document := parse[struct {
		Paths      map[string]map[string]struct{ OperationID string }
		Components struct{ Schemas map[string]*jsonschema.Schema }
	}](t, r.do("GET /openapi.json", "").is(200).body)
	for _, route := range apiRoutes() {
		if got := document.Paths[strings.ReplaceAll(route.path, "...", "")][strings.ToLower(route.method)].OperationID; got == "" {
			t.Errorf("%s is not described", route.Pattern)
		}
	}
	validate := func(name, body string) error {
		schema, err := document.Components.Schemas[name].Resolve(nil)
		must(t, err)
		return schema.Validate(parse[any](t, body))
	}

	r.fake.On("", cellar.Result{
		Text: "1", Error: &cellar.Exception{Name: "KeyError"}, ExitCode: new(1), Recovery: &cellar.Recovery{AfterCell: 1},
		Files: []cellar.File{{Path: "a", Content: []byte("a")}},
	})
	const cell = `{"code":"1","file_contents":true,"save_artifacts":true,"for_model":true}`
	sandbox := r.sandbox(lookupFunction)
	for _, sample := range [][2]string{
		{"CreateRequest", lookupFunction},
		{"RunRequest", cell},
		{"Result", r.do("POST "+sandbox+"/run", cell).is(200).body},
		{"Info", r.do("GET /v1/info", "").body},
		{"Sandbox", r.do("GET "+sandbox, "").body},
		{"SandboxList", r.do("GET /v1/sandboxes", "").body},
		{"FileList", r.do("GET "+sandbox+"/files", "").body},
		{"ToolList", r.do("GET /v1/tools", "").body},
		{"Problem", r.do("GET /nothing", "").body},
	} {
		if err := validate(sample[0], sample[1]); err != nil {
			t.Errorf("%s: %v", sample[0], err)
		}
	}
	for _, bad := range []string{`{}`, `{"code":null}`, `{"code":"1","timeout":1}`} {
		if validate("RunRequest", bad) == nil {
			t.Errorf("the document allows %s, which the server refuses", bad)
		}
	}
}

func TestTheDocumentRequiresWhatTheServerDoes(t *testing.T) {
	type part struct {
		In       string
		Required bool
	}
	r := newRig(t)
	document := parse[struct {
		Paths map[string]map[string]struct {
			RequestBody part
			Parameters  []part
		}
	}](t, r.do("GET /openapi.json", "").is(200).body)
	for _, route := range apiRoutes() {
		if route.method != "DELETE" && strings.HasSuffix(route.path, "/stdin") || strings.HasSuffix(route.path, "...}") || strings.HasSuffix(route.path, "{port}") {
			continue
		}
		operation := document.Paths[route.path][strings.ToLower(route.method)]
		required := operation.RequestBody.Required || slices.Contains(operation.Parameters, part{"query", true})
		bare := strings.NewReplacer("/v1/sandboxes/{id}", r.sandbox(""), "{", "", "}", "").Replace(route.Pattern)
		if answer := r.do(bare, ""); (answer.status == 400) != required {
			t.Errorf("%s requires something: %v; without it, got %d %s", route.Pattern, required, answer.status, answer.body)
		}
	}
}

func TestTheManualListsEveryRoute(t *testing.T) {
	manual, err := os.ReadFile("../docs/server.md")
	must(t, err)
	for _, route := range apiRoutes() {
		short := strings.NewReplacer("/v1/sandboxes/{id}", "S", "...", "").Replace(route.Pattern)
		if !strings.Contains(string(manual), "`"+short+"`") {
			t.Errorf("docs/server.md lacks %s", short)
		}
	}
}
