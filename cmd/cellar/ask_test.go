//go:build !slim

package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/standin"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func forgetProviders(t *testing.T) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if vendor, _, _ := strings.Cut(name, "_"); slices.Contains([]string{"OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE"}, vendor) || name == "CELLAR_MODEL" {
			t.Setenv(name, "")
		}
	}
}

// scriptModel makes a stand-in the command's model.
func scriptModel(t *testing.T, script ...standin.Turn) *standin.Server {
	forgetProviders(t)
	server := standin.OpenAI(t, script...)
	t.Setenv("OPENAI_BASE_URL", server.URL)
	t.Setenv("OPENAI_API_KEY", standin.Key)
	t.Setenv("CELLAR_MODEL", "openai:qwen3:8b")
	return server
}

func callsPython(code string) standin.Turn {
	return standin.Turn{Calls: []standin.Call{standin.Python(code)}}
}

func TestAskPassesOnTheAPIAndTheEffort(t *testing.T) {
	forgetProviders(t)
	server := standin.Responses(t, standin.Turn{Text: "Yes."})
	t.Setenv("OPENAI_BASE_URL", server.URL)
	t.Setenv("OPENAI_API_KEY", standin.Key)
	model, err := newModel(t.Context(), "openai-responses:gpt-5.6", 0, "high")
	if err == nil {
		_, err = model.Generate(t.Context(), agent.Request{History: []agent.Message{{Role: agent.RoleUser, Parts: agent.Prompt("Well?")}}}, nil)
	}
	if seen := server.Requests(); err != nil || seen[0].Path != "/v1/responses" || seen[0].Effort != "high" {
		t.Errorf("got %+v, %v", seen, err)
	}
}

func TestAskShowsTheWorkAndSavesArtifacts(t *testing.T) {
	server := scriptModel(t, standin.Turn{Text: "Looking.\x1b[2J", Calls: []standin.Call{standin.Python("plot()\nsave()")}}, standin.Turn{Text: "East."})
	var fake cellartest.Fake
	fake.On("plot", cellar.Result{Stdout: "East 5\n", Displays: []cellar.Display{{"image/png": "UE5H"}}, Files: []cellar.File{{Path: "o/t.csv", Content: []byte("t")}}})
	folder := t.TempDir()
	out := filepath.Join(folder, "out")
	invoke(t, &fake, "", "ask", "Who", "leads?", "--file", placeFile(t, filepath.Join(folder, "a.csv"), "a\n1\n"), "--out", out, "--instruction", "Be brief.", "--no-profile").
		exits(0, "saved "+filepath.Join(out, "chart-1.png")).prints("Looking.\\x1b[2J\n\n>>> plot()\n... save()\nEast 5\n\nEast.\n")
	holdsContent(t, filepath.Join(out, "chart-1.png"), "PNG")
	holdsContent(t, filepath.Join(out, "o", "t.csv"), "t")
	first := server.Requests()[0]
	hasParts(t, string(first.Body), `"qwen3:8b"`, "Be brief.", "`a.csv`", "Who leads?")
}

func TestAskRefusesBadSetUpBeforeAnythingStarts(t *testing.T) {
	forgetProviders(t)
	other := placeFile(t, filepath.Join(t.TempDir(), "data.json"), `{"mine": 1}`)
	refusals := func(cases map[string]string) {
		for args, want := range cases {
			invoke(t, nil, "", append([]string{"ask", "Why?"}, strings.Fields(args)...)...).refuses(want)
		}
	}
	refusals(map[string]string{
		"": "--model PROVIDER:NAME", "--model gpt-5": "PROVIDER:NAME", "--model openai:": "PROVIDER:NAME",
		"--model openai:m": "OPENAI_API_KEY", "--model anthropic:m": "ANTHROPIC_API_KEY", "--model gemini:m": "GEMINI_API_KEY", "--model vertex:m": "GOOGLE_CLOUD_PROJECT",
	})
	scriptModel(t)
	refusals(map[string]string{
		"--protocol fence": "tools, fences or builtin", "--protocol builtin": "needs a Gemini model", "--protocol builtin --confirm": "--confirm",
		"--effort hard": "low, medium, high", "--error-retries -1": "0 or more", "--code-delimiters <code>": "opener and the closer", "--file missing.csv": "no such file",
		"--conversation " + other: "not a saved conversation", "--out " + other: "--out", "--deny subprocess,os.system": "each Python name by itself",
	})
	holdsContent(t, other, `{"mine": 1}`)
}

func TestAskNamesTheLimitThatEndedIt(t *testing.T) {
	var fake cellartest.Fake
	fake.On("bad", cellar.Result{Error: &cellar.Exception{Name: "KeyError", Message: "'k'"}})
	scriptModel(t, callsPython("bad"), callsPython("fine"), standin.Turn{Text: "It i", End: standin.CutOff}, callsPython("fine"), standin.Turn{Status: 400}, standin.Turn{Status: 400})
	invoke(t, &fake, "", "ask", "Why?", "--error-retries", "0").exits(1, "KeyError", "error_limit")
	invoke(t, &fake, "", "ask", "Why?", "--max-turns", "1").exits(1, "turn_limit")
	invoke(t, &fake, "", "ask", "Why?").exits(1, "cut_off", "--max-tokens")
	invoke(t, &fake, "", "ask", "Why?").exits(1, "HTTP 400")
	invoke(t, &fake, "", "ask", "Why?").exits(2, "HTTP 400")
}

func TestAskConfirmsEachPieceOfCode(t *testing.T) {
	var fake cellartest.Fake
	server := scriptModel(t, standin.Turn{Calls: []standin.Call{standin.Python("one"), standin.Python("two"), standin.Python("three"), standin.Python("four")}}, standin.Turn{Text: "Done."})
	invoke(t, &fake, "\nY\r\nyes, but smaller\n", "ask", "Go.", "--confirm").exits(0, ">>> one\nRun this?")
	if ran := codeRun(&fake); !slices.Equal(ran, []string{"two"}) {
		t.Errorf("ran %q", ran)
	}
	hasParts(t, strings.Join(server.Requests()[1].Results, "\n"), "declined to run this\n", "said: yes, but smaller", "could not be asked")
}

func TestWhatWasTypedAheadConfirmsNothing(t *testing.T) {
	typed := make(chan string, 2)
	typed <- "y"
	typed <- "y"
	close(typed)
	cmd := &cobra.Command{}
	cmd.SetErr(io.Discard)
	chat := &chat{cmd: cmd, transcript: newTranscript(cmd, nil, false), input: &lineReader{isTerminal: true, start: func() {}, lines: typed, err: io.EOF}}
	if chat.confirm(t.Context(), agent.Code{Source: "unseen"}) == nil {
		t.Error("the code was approved")
	}
}

func TestAskChatsAndResumes(t *testing.T) {
	var fake cellartest.Fake
	server := scriptModel(t, standin.Turn{Text: "<code>x = 1</code> invented"}, standin.Turn{Text: "Set."}, standin.Turn{Text: "One."}, standin.Turn{Text: "Still one."})
	args := []string{"ask", "--protocol", "fences", "--code-delimiters", "<code> </code>", "--conversation", filepath.Join(t.TempDir(), "c.json")}
	invoke(t, &fake, "Set x.\n\nWhat is x?\n", args...).exits(0).prints(">>> x = 1\n\nSet.\nOne.\n")
	if len(fake.Sandboxes()) != 1 {
		t.Errorf("the chat used %d sandboxes", len(fake.Sandboxes()))
	}
	lines := strings.Split(strings.TrimSpace(invoke(t, &fake, "", append(args, "And now?", "--json")...).exits(0).stdout), "\n")
	var last agent.Event
	if noError(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last)); last.Answer.Text != "Still one." {
		t.Errorf("the last event is %+v", last)
	}
	hasParts(t, strings.Join(server.Requests()[3].Texts, "\n"), "Set x.", "One.", "Variables, files and installed packages are gone", "And now?")
	invoke(t, &fake, "", "ask").exits(2, "no question")
}

func TestAConversationKeepsItsSandboxInTheStateFolder(t *testing.T) {
	testenv.NeedNamespaces(t)
	server := scriptModel(t, callsPython("numbers = iter(range(40, 50)); next(numbers)"), standin.Turn{Text: "Set."}, callsPython("next(numbers)"), standin.Turn{Text: "Done."})
	args := []string{"ask", "--preload=", "--state-dir", t.TempDir(), "--conversation", filepath.Join(t.TempDir(), "c.json")}
	complete(t, program(t, append(args, "Count.")...)).exits(0)
	hasParts(t, complete(t, program(t, append(args, "Go on.")...)).exits(0).stdout, "41")
	if told := strings.Join(server.Requests()[3].Texts, "\n"); strings.Contains(told, "are gone") {
		t.Errorf("the model was told %s", told)
	}
}

func TestAskWithBuiltinMakesNoSandbox(t *testing.T) {
	forgetProviders(t)
	server := standin.Gemini(t, standin.Turn{Ran: []standin.Ran{{Code: "print(42)", Outcome: "OUTCOME_OK", Output: "42\n", PNG: []byte("PNG")}}, Text: "It is 42."})
	t.Setenv("GOOGLE_GEMINI_BASE_URL", server.URL)
	t.Setenv("GEMINI_API_KEY", standin.Key)
	out := t.TempDir()
	ended := invoke(t, nil, "", "ask", "What?", "--model", "gemini:gemini-2.5-flash", "--protocol", "builtin", "--out", out).exits(0).prints(">>> print(42)\n42\n\nIt is 42.\n")
	if holdsContent(t, filepath.Join(out, "chart-1.png"), "PNG"); ended.config != nil {
		t.Error("a back end was made")
	}
}
