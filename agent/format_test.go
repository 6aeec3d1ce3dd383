package agent_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/cellartest"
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
	contains(t, tools[1].Description, "inspecting", "120s")
	said := map[string]bool{}
	for sentence := range strings.SplitSeq(tools[0].Description+". "+tools[1].Description, ". ") {
		if sentence = strings.TrimSuffix(sentence, "."); said[sentence] {
			t.Errorf("%q comes twice", sentence)
		}
		said[sentence] = true
	}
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

func TestTheModelReadsWhatANotebookShows(t *testing.T) {
	files := func(dropped int, paths ...string) cellar.Result {
		result := cellar.Result{DroppedFiles: dropped}
		for _, path := range paths {
			result.Files = append(result.Files, cellar.File{Path: path})
		}
		return result
	}
	for want, result := range map[string]cellar.Result{
		"step 2\n[stderr]\n100%\nred\nE: bad": {
			Stdout: "\rstep 1\rstep 2", Stderr: "\r5%\r100%\n", Text: "\x1b[31mred\x1b[0m", Error: &cellar.Exception{Name: "E", Traceback: "\x1b[1mE\x1b[0m: bad"},
		},
		"0\na\n1\n2\nb\n3": {
			Stdout: "a\nb\n", DisplayOffsets: []int{0, 2, 2, 4}, Displays: []cellar.Display{{"text/plain": "0"}, {"text/plain": "1"}, {"text/plain": "2"}, {"text/plain": "3"}},
		},
		"| n |\na < b | 1.5 |": {Displays: []cellar.Display{{
			"text/html": "<style>td { color: red }</style><table><tr><th></th><th>n</th></tr><tr><th>a &lt; b</th><td id=x>1.5</td></tr></table><script>go()</script>",
		}}},
		"[displayed an interactive Plotly chart]": {Displays: []cellar.Display{{"text/html": "<script>Plotly.newPlot()</script>"}}},
		"[displayed an interactive Vega chart]":   {Displays: []cellar.Display{{"text/plain": "alt.Chart(...)", "application/vnd.vegalite.v5+json": 1}}},
		"Files written: `.env` (0 B), `out/a` (0 B)": files(900,
			".env", ".git/HEAD", "a/.cache/b", "env/bin/pip", "env/pyvenv.cfg", "node_modules/a", "old/bin/tool", "old/lib/python3.12/site-packages/a.py", "out/a"),
		"E: install the package first\nHint: Then run it again. See a. b. b.": {
			Error: &cellar.Exception{Name: "E", Message: "install the package first"}, Hint: "install the package first. Then run it again. Then run it again. See a. b. b.",
		},
	} {
		result.Status = cellar.StatusOK
		if got := agent.FormatResult(&result); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestManyDisplaysAmongOutputStayWithinTheLimit(t *testing.T) {
	for _, count := range []int{10, 5000} {
		result := &cellar.Result{Status: "error", Error: &cellar.Exception{Name: "KeyError"}}
		for range count {
			result.Stdout += strings.Repeat("x", 100) + "\n"
			result.DisplayOffsets = append(result.DisplayOffsets, len(result.Stdout))
			result.Displays = append(result.Displays, cellar.Display{"text/plain": strings.Repeat("y", 5000)})
		}
		if text := agent.FormatResult(result); len(text) > 16<<10 || !strings.HasPrefix(text, "xxx") || !strings.HasSuffix(text, "yyy\nKeyError") {
			t.Errorf("%d displays gave %d bytes", count, len(text))
		}
	}
}

func TestTheModelIsToldOfAChartThatReachedNobody(t *testing.T) {
	chart := cellar.Result{Status: "ok", Displays: []cellar.Display{{"image/png": "QUJD"}, {"text/plain": "a table"}}}
	fake := &cellartest.Fake{}
	fake.On("", chart)
	manager := cellar.NewManager(fake, cellar.Config{})
	defer func() { _ = manager.Close() }()
	text, err := agent.PythonExec(t.Context(), manager, "plot()")
	if err != nil || strings.Contains(agent.FormatResult(&chart), "neither") {
		t.Fatalf("got %v, or a caller that passes charts on says that it does not", err)
	}
	contains(t, text, "[not delivered: image/png]\na table\n", "neither you nor the user")
	contains(t, agent.ManagerFacts(manager).ExecTool().Description, "Charts reach neither")
}

func TestTheOperatorsPackagesComeFirst(t *testing.T) {
	facts := agent.Facts{
		Capabilities: cellar.Capabilities{Packages: map[string][]string{"": {"a"}, "geo": {"Zope.Interface>=5", "xlsx_writer[all] ; os_name == 'posix'"}}},
		Spec:         cellar.Spec{Environment: "geo"},
		Runtime:      cellar.Runtime{Packages: strings.Fields(strings.Repeat("a==1 ", 60) + "pandas==3 xlsx-writer==1 zope.interface==6")},
	}
	contains(t, facts.Describe(), "packages: xlsx-writer==1, zope.interface==6, pandas==3, a==1", "and 13 more")
}
