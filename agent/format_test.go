package agent_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

func TestFormatResult(t *testing.T) {
	blob := strings.Repeat("QUJD", 100)
	shown := func(displays ...cellar.Display) cellar.Result { return cellar.Result{Status: "ok", Displays: displays} }
	for want, result := range map[string]cellar.Result{
		"(no output)":                        {Status: "ok", Stdout: "\n", ExitCode: new(0)},
		"a\n[stderr]\nwarning":               {Status: "ok", Stdout: "a\n", Stderr: "warning\n"},
		"[status: error, exit code: 3]":      {Status: "error", ExitCode: new(3)},
		"a\nKeyError: 'k'\nHint: Look.":      {Status: "error", Stdout: "a", Error: &cellar.Exception{Name: "KeyError", Message: "'k'"}, Hint: "Look."},
		"[status: crashed, variables: lost]": {Status: "crashed", State: "lost"},
		"1\n2":                               {Status: "ok", Text: "2", Displays: []cellar.Display{{"text/plain": "1"}, {"text/plain": "2", "text/html": "<b>2</b>"}}},
		"[displayed image/png: <Figure>]":    shown(cellar.Display{"text/plain": "<Figure>", "image/png": blob}),
		"# Title":                            shown(cellar.Display{"text/plain": "<Markdown object>", "text/markdown": "# Title"}),
		`{"a":1}`:                            shown(cellar.Display{"application/json": map[string]any{"a": 1}}),
		"[displayed audio/wav]":              shown(cellar.Display{"audio/wav": blob}),
		"<img src='data:image/png;base64,[data left out]'>": shown(cellar.Display{"text/html": "<img src='data:image/png;base64," + blob + "'>"}),
		"Files written: `a\\x0ab` (1 KiB) and 2 more":       {Status: "ok", Files: []cellar.File{{Path: "a\nb", Size: 1024}}, DroppedFiles: 2},
	} {
		if got := agent.FormatResult(&result); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestFloodsLeaveRoomForWhatMatters(t *testing.T) {
	flood := func(name string) string { return name + "-head" + strings.Repeat("é", 1<<19) + name + "-tail" }
	hint := strings.Repeat("h", 4000)
	text := agent.FormatResult(&cellar.Result{
		Status: "error", State: "restored", Stdout: flood("out"), Stderr: flood("err"), Text: flood("value"), Hint: hint,
		Error: &cellar.Exception{Name: "KeyError", Traceback: "Traceback\nKeyError: 'k'"},
	}, agent.Artifact{Name: "a.png", Version: 2})
	if len(text) > 16<<10 || len(text) < 15<<10 || !utf8.ValidString(text) {
		t.Errorf("the text is %d bytes, or not UTF-8", len(text))
	}
	contains(t, text, "out-head", "out-tail", "err-head", "err-tail", "value-tail", "bytes cut", "Traceback\nKeyError: 'k'", "`a.png` (version 2", "variables: restored", hint)
}

func TestToolsTellWhatIsTrue(t *testing.T) {
	all := cellar.Capabilities{Features: cellar.AllFeatures()}
	facts := agent.Facts{
		Capabilities: all,
		Runtime:      cellar.Runtime{Python: "3.12.1", Packages: append(strings.Fields(strings.Repeat("a==1 ", 60)), "pandas==3.0")},
		Files:        []cellar.FileInfo{{Path: "sales.csv", Type: cellar.TypeFile}},
		Spec: cellar.Spec{Limits: cellar.DefaultLimits(), Mounts: []cellar.Mount{{Host: "/secret", Guest: "/data", ReadOnly: true}}, Functions: []cellar.Function{{
			Name: "lookup", Description: "Finds a customer.", Schema: json.RawMessage(`{"properties":{"id":{"type":"integer"}},"required":["id"]}`),
			Call: func(context.Context, json.RawMessage) (any, error) { return nil, nil },
		}}},
	}
	tools := facts.Tools()
	contains(t, tools[0].Description, "persist", "60s and 2 GiB", "no network access.", "pip cannot", "3.12.1", "pandas==3.0", "11 more",
		"`sales.csv`", "`/data` (read-only)", "lookup(id: int): Finds a customer.", "restored")
	contains(t, tools[1].Description, "installing", "inspecting", "120s")
	if strings.Contains(tools[0].Description, "/secret") || strings.Contains(tools[0].Description, "saved") {
		t.Error("the model is told a path on the host, or that its files are saved")
	}
	for want, network := range map[string]cellar.Network{
		"`%pip install NAME` adds":                 {PackageIndex: true},
		"only these hosts, by HTTP and HTTPS: a.b": {Allow: []string{"a.b"}},
		"any public host":                          {Allow: []string{"*"}},
	} {
		facts.Spec.Network = network
		contains(t, facts.Tools()[0].Description, want)
	}
	facts.Capabilities.Features = []cellar.Feature{cellar.FeatureState}
	if tools = facts.Tools(); len(tools) != 1 || !strings.Contains(tools[0].Description, "not isolated") || strings.Contains(tools[0].Description, "restored") {
		t.Errorf("with no shell, isolation or recovery: %+v", tools)
	}
	facts.Capabilities.Features = nil
	if tools = facts.Tools(); len(tools) != 1 || tools[0].Name != "python_exec" {
		t.Errorf("with no state: %+v", tools)
	}
}
