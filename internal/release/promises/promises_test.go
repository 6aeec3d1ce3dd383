package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// An edit replaces text in a sample. It must give a report with the part broken, or none if that is empty.
type edit struct{ old, new, broken string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func try(t *testing.T, sample string, describe func(string) surface, edits ...edit) {
	t.Helper()
	released := t.TempDir()
	must(t, record(released, []surface{describe(sample)}))
	for _, e := range edits {
		if !strings.Contains(sample, e.old) {
			t.Fatalf("the sample has no %q", e.old)
		}
		err := check(released, []surface{describe(strings.Replace(sample, e.old, e.new, 1))})
		if (err == nil) != (e.broken == "") || err != nil && !strings.Contains(err.Error(), e.broken) {
			t.Errorf("%q to %q gave %v, want %q", e.old, e.new, err, e.broken)
		}
	}
}

// unpack writes the files of a sample, each of which starts with "-- NAME\n".
func unpack(t *testing.T, sample string) string {
	folder := filepath.Join(t.TempDir(), "sample")
	for _, file := range strings.Split(sample, "-- ")[1:] {
		name, content, _ := strings.Cut(file, "\n")
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
	}
	return folder
}

func TestGoAPI(t *testing.T) {
	try(t, `-- go.mod
module example.com/sample
go 1.26
-- a.go
package sample
type Config struct{ Size int }
type Backend interface{ Close() }
func New(Config) {}
-- more/b.go
package more
func Open() {}
-- internal/c.go
package internal
func Hidden() {}
`, func(sample string) surface {
		api, err := exportAPI(unpack(t, sample))
		must(t, err)
		return surface{"go.zip", api, apiBreaks}
	},
		edit{"Size int }", "Size int; Name string }\nfunc Added() {}", ""},
		edit{"Hidden", "Moved", ""},
		edit{"type Config struct", "type Config = Settings\ntype Settings struct", ""},
		edit{"Size int", "Size int64", "Config.Size"},
		edit{"New(Config)", "New(Config, int)", "New"},
		edit{"Close()", "Close(); Pause()", "Backend.Pause"},
		edit{"more/b.go", "internal/more/b.go", "sample/more"},
	)
}

func TestFlags(t *testing.T) {
	try(t, `{"DefaultLimits": {"Disk": 1}, "Commands": {"cellar run": [
		{"Name": "code", "Shorthand": "c", "Type": "string", "DefValue": "x"},
		{"Name": "ttl", "Usage": "how long (default 30m)"}, {"Name": "json", "NoOptDefVal": "true"}]}}`,
		func(sample string) surface {
			var c command
			must(t, json.Unmarshal([]byte(sample), &c))
			return surface{"flags.txt", c.describe(), factBreaks}
		},
		edit{`"cellar run": [`, `"cellar new": [], "cellar run": [{"Name": "more"},`, ""},
		edit{"how long", "reworded", ""},
		edit{"cellar run", "cellar exec", "no longer true: cellar run"},
		edit{`"code"`, `"cell"`, "--code is string"},
		edit{`"c"`, `""`, "also -c"},
		edit{`"string"`, `"int"`, "--code is string"},
		edit{`"x"`, `"y"`, `by default "x"`},
		edit{"30m", "5m", "stated default 30m"},
		edit{`"true"`, `""`, "alone means true"},
		edit{`"Disk": 1`, `"Disk": 2`, "limit Disk"},
	)
}

func TestOpenAPI(t *testing.T) {
	try(t, `{"paths": {"/run": {"post": {"operationId": "run", "security": [],
			"parameters": [{"name": "wait", "in": "query", "required": false, "schema": {"type": "boolean"}}],
			"requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Run"}}}},
			"responses": {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Result"}}}}}}}},
		"components": {"schemas": {
			"Run": {"required": ["code"], "additionalProperties": false, "properties": {"code": {"type": "string"}, "kernel": {"type": "string"}}},
			"Result": {"required": ["status"], "properties": {"status": {"enum": ["ok", "error"]}, "files": {"items": {"properties": {"size": {"type": "integer"}}}}}},
			"Event": {"properties": {"data": true}}}}}`,
		func(sample string) surface {
			var d document
			must(t, json.Unmarshal([]byte(sample), &d))
			return surface{"http.txt", d.describe(), factBreaks}
		},
		edit{`"paths": {`, `"paths": {"/new": {"put": {"requestBody": {"required": true}}},`, ""},
		edit{`"kernel":`, `"more": {"required": ["a"], "properties": {"a": {"type": "string"}}}, "kernel":`, ""},
		edit{`["code"]`, `[]`, ""},
		edit{`["status"]`, `["status", "files"]`, ""},
		edit{`"error"`, `"error", "paused"`, ""},
		edit{`"post"`, `"put"`, "POST /run"},
		edit{`"200"`, `"201"`, "POST /run 200"},
		edit{`"security": [],`, ``, "needs a token"},
		edit{`"wait"`, `"block"`, "query wait"},
		edit{`"required": false`, `"required": true`, "needs wait"},
		edit{`"requestBody": {`, `"requestBody": {"required": true,`, "needs a body"},
		edit{`["code"]`, `["code", "kernel"]`, "Run needs kernel"},
		edit{`"kernel": {`, `"kernel": {"enum": ["a"],`, "Run.kernel needs a listed value"},
		edit{`"kernel"`, `"context"`, "Run.kernel"},
		edit{`["status"]`, `[]`, "always has status"},
		edit{`, "error"`, ``, `may be "error"`},
		edit{`"integer"`, `"string"`, "Result.files[].size"},
		edit{`"data"`, `"text"`, "Event.data"},
	)
}

func TestPythonClient(t *testing.T) {
	try(t, `-- __init__.py
from ._core import Box, Gone, Result, Waiting
__all__ = ["Box", "Gone", "Result", "Waiting"]
-- _core.py
class Base(TypedDict, total=False):
    url: str
class Options(Base, total=False):
    ttl: float
class Gone(ValueError): ...
@dataclass
class Result:
    status: str
    text: str = ""
class Waiting:
    def __init__(self): self.pid = 1
    async def run(self, code, kernel="default", *, env=None, **options: Unpack[Options]): ...
    def _private(self): ...
class Box:
    run = _blocking(Waiting.run)
`, func(sample string) surface {
		found, err := clientFacts("python3", unpack(t, sample))
		must(t, err)
		return surface{"python.txt", found, factBreaks}
	},
		edit{`, *, env=None`, `, language="python", env=None, *, more=1`, ""},
		edit{"code,", `code="",`, ""},
		edit{"_private", "added", ""},
		edit{`text: str = ""`, "text: str = \"\"\n    cpu: int = 0", ""},
		edit{`"Gone", `, "", "sample.Gone"},
		edit{"ValueError", "Exception", "kind of ValueError"},
		edit{"code,", "source,", "Box.run() takes code by name"},
		edit{"code,", "code, language=None,", "takes kernel at 1"},
		edit{`"default"`, `"main"`, "defaults kernel"},
		edit{"env=None", "env=None, user", "run() needs user"},
		edit{"async def", "def", "Waiting.run() is async"},
		edit{"url:", "address:", "takes url by name"},
		edit{"self.pid", "self.number", "Waiting.pid"},
		edit{"status: str", "status: str\n    cpu: int", "Result needs cpu"},
	)
}
