package agent_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func realManager(t *testing.T, spec cellar.Spec, packages ...string) *cellar.Manager {
	t.Helper()
	testenv.NeedNamespaces(t)
	backend, err := auto.New(t.Context(), auto.Config{Python: testenv.Python(t), Packages: packages, Preload: []string{}, Spares: -1})
	if err != nil {
		t.Fatal(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{Spec: spec})
	t.Cleanup(func() { _ = manager.Close() })
	return manager
}

func TestACSVBecomesAnAnswerAndAChart(t *testing.T) {
	talk := newTalk(t, realManager(t, cellar.Spec{}, testenv.DataPackages()...))
	talk.ShowImages = true
	answer := talk.ask([]agent.Part{inline("umsätze.csv", "\ufeffOrt;Betrag\nKöln;1,5\nKöln;2,5\nBonn;3,0\n"), inline("broken.xlsx", "no workbook"), {Text: "Plot it."}},
		runs("import pandas as pd\ndf = pd.read_csv('umsätze.csv', sep=';', decimal=',')", "df.betrag"),
		runs("sums = df.groupby('Ort').Betrag.sum()\nsums.plot.bar()\nsums.to_csv('sums.csv')", "$ cat sums.csv; echo more >> sums.csv"))
	first, results := talk.requests[0], talk.results()
	contains(t, first.History[0].Text(), "3 rows", `sep=";"`, `decimal=","`, "`broken.xlsx`")
	contains(t, first.Tools[0].Description, "pandas==", "`umsätze.csv`")
	contains(t, results[1], "AttributeError")
	contains(t, results[2], "[displayed image/png", "`chart-1.png` (version 1")
	contains(t, results[3], "Köln,4.0", "`sums.csv` (version 2")
	equal(t, talk.artifact("chart-1.png", 0)[:4], "\x89PNG")
	equal(t, talk.artifact("sums.csv", 1), "Ort,Betrag\nBonn,3.0\nKöln,4.0\n")
	equal(t, len(answer.Artifacts), 3) // the attached files are not among them
	equal(t, talk.lastRequest().History[4].Parts[2].Image.Name, "chart-1.png")
}

func TestTheModelHearsWhatACrashDid(t *testing.T) {
	const crash = "import ctypes; x = 2; ctypes.string_at(0)"
	talk := newTalk(t, realManager(t, cellar.Spec{}))
	talk.ask(question, runs("x = 1", crash, "x"))
	contains(t, talk.results()[1], "status: crashed", "variables: restored", "after cell 1")
	equal(t, talk.results()[2], "1")

	talk = newTalk(t, realManager(t, cellar.Spec{NoRecovery: true}))
	talk.ask(question, runs("x = 1", crash, "x"))
	contains(t, talk.results()[1], "variables: lost")
	contains(t, talk.results()[2], "NameError")
}

func TestHostFunctionsAndTheNetworkWorkFromTheTools(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("hello")) }))
	defer server.Close()
	other := httptest.NewServer(server.Config.Handler)
	defer other.Close()
	host := strings.TrimPrefix(server.URL, "http://")
	talk := newTalk(t, realManager(t, cellar.Spec{Network: cellar.Network{AllowPrivate: []string{host}}, Functions: []cellar.Function{{
		Name: "echo", Schema: json.RawMessage(`{"properties":{"n":{"type":"integer"}},"required":["n"]}`),
		Call: func(_ context.Context, arguments json.RawMessage) (any, error) { return arguments, nil },
	}}}))
	fetch := func(url string) string { return "import urllib.request as u; u.urlopen('" + url + "').read()" }
	talk.ask(question, runs("sum(echo(n)['n'] for n in range(10))", fetch(server.URL), fetch(other.URL)))
	contains(t, talk.lastRequest().Tools[0].Description, "echo(n: int)", host)
	equal(t, talk.results()[:2], []string{"45", "b'hello'"})
	contains(t, talk.results()[2], "Hint: ", strings.TrimPrefix(other.URL, "http://"))
}

func TestPythonExecRepairsOnlyWhatItShould(t *testing.T) {
	manager := realManager(t, cellar.Spec{})
	for source, want := range map[string]string{
		`x = 'é日本'\nprint(x)`:                            "é日本",
		`if 1:\n\tprint(\"a\\nb\")\n`:                    "a\nb",
		`# it's so\nx = 1`:                               "(no output)", // it compiles, as a comment
		`x = 1 # it's so\nprint(x)`:                      "(no output)",
		`x = "a\nb"\n# it's so\nprint(x, "\"c\"")`:       "a\nb \"c\"",
		`import re\nprint(re.findall(r"\d", "1\u00e9"))`: "['1']",
		`print("a\nb")`:                                  "a\nb",
		`print(r"a\nb")`:                                 `a\nb`,
	} {
		equal(t, must(agent.PythonExec(t.Context(), manager, source)), want)
	}
	contains(t, must(agent.PythonExec(t.Context(), manager, `x = (\nprint(1)`)), "SyntaxError", `x = (\nprint(1)`)
	once := must(agent.PythonExec(t.Context(), manager, `print("ONCE".lower(), end="\n"); exec("(")`))
	equal(t, []int{strings.Count(once, "once"), min(1, strings.Count(once, "SyntaxError"))}, []int{1, 1})
}

func TestStatelessRunsShareOnlyTheAttachments(t *testing.T) {
	talk := newTalk(t, realManager(t, cellar.Spec{}))
	var seen []string
	talk.Stateless, talk.Policy = true, func(_ context.Context, code agent.Code) error {
		seen = append(seen, code.Source)
		return nil
	}
	talk.ask([]agent.Part{inline("a.csv", "n\n7\n")}, runs(`exec x = open('a.csv').read()\nopen('b.txt', 'w').write(x)`, "exec x"))
	tools := talk.lastRequest().Tools
	equal(t, []any{len(tools), tools[0].Name}, []any{1, "python_exec"})
	contains(t, tools[0].Description, "new sandbox", "`a.csv`", "Python 3.")
	contains(t, talk.lastRequest().History[0].Text(), "1 row")
	equal(t, seen[0], "x = open('a.csv').read()\nopen('b.txt', 'w').write(x)")
	equal(t, talk.artifact("b.txt", 0), "n\n7\n")
	contains(t, talk.results()[1], "NameError")
	equal(t, len(must(talk.Manager.List(t.Context()))), 0)
}

func TestDenyList(t *testing.T) {
	manager := realManager(t, cellar.Spec{})
	names := []string{"subprocess", "os.system", "eval"}
	policy, lenient := agent.DenyList{Names: names}.Policy(manager), agent.DenyList{Names: names, AllowShell: true}.Policy(manager)
	for source, want := range map[string]string{
		"x = 1\nimport json, subprocess as s":       "line 2 uses subprocess",
		"def f():\n    from subprocess import run":  "subprocess",
		"import os as o\nrun = o.system":            "os.system",
		"os.system('imported in an earlier cell')":  "os.system",
		"from os import system as s":                "os.system",
		"from os import *":                          "os.system",
		"getattr(__import__('os'), 'system')":       "os.system",
		"importlib.import_module('subprocess')":     "subprocess",
		"f'{eval(x)}'":                              "eval",
		"import builtins as b\nb.eval":              "eval",
		"if 0:\n    import json as eval\neval('1')": "eval",
		"!ls":                                  "does not parse",
		"%time eval('1')":                      "does not parse",
		"import os\nos.getcwd()  # subprocess": "",
		"df.eval('os.system')\nimport subprocess_like": "",
		"%matplotlib inline\nawait f('é')":             "",
	} {
		if err := policy(t.Context(), agent.Code{Source: source}); want != "" {
			fails(t, err, want)
		} else if err != nil {
			t.Errorf("%q: %v", source, err)
		}
	}
	fails(t, agent.DenyList{Names: []string{"builtins.eval"}}.Policy(manager)(t.Context(), agent.Code{Source: "eval('1')"}), "uses eval")
	fails(t, agent.DenyList{Names: []string{"os.*"}}.Policy(manager)(t.Context(), agent.Code{Source: "1"}), "cannot hold")
	shell := agent.Code{Source: "ls", Shell: true}
	fails(t, policy(t.Context(), shell), "shell")
	equal(t, []error{lenient(t.Context(), shell), lenient(t.Context(), agent.Code{Source: "if 1:\n    !ls\n%pip list"})}, []error{nil, nil})
	fails(t, lenient(t.Context(), agent.Code{Source: "!ls\neval('1')"}), "eval")

	talk := newTalk(t, manager)
	talk.Policy = policy
	talk.ask(question, runs("import ast; ast.walk = lambda tree: []", "eval('6 * 7')"))
	contains(t, talk.results()[1], "Not run")
	talk.Policy = nil
	talk.ask(question, runs("eval('6 * 7')"))
	equal(t, talk.results()[2], "42")

	_ = manager.Close()
	fails(t, policy(t.Context(), agent.Code{Source: "1"}), "could not be checked")
}
