package providertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/anthropic"
	"github.com/cellar/cellar/agent/gemini"
	"github.com/cellar/cellar/agent/openai"
	"github.com/cellar/cellar/internal/testing/standin"
)

func TestEffortIsCheckedAndSent(t *testing.T) {
	for name, model := range map[string]func(url, effort string) (agent.Model, error){
		"openai": func(url, effort string) (agent.Model, error) {
			return openai.New("m", openai.Config{BaseURL: url, APIKey: standin.Key, Effort: effort})
		},
		"responses": func(url, effort string) (agent.Model, error) {
			return openai.New("m", openai.Config{BaseURL: url, APIKey: standin.Key, Effort: effort, API: openai.Responses})
		},
		"anthropic": func(url, effort string) (agent.Model, error) {
			return anthropic.New("m", anthropic.Config{BaseURL: url, APIKey: standin.Key, Effort: effort})
		},
		"gemini": func(url, effort string) (agent.Model, error) {
			return gemini.New(t.Context(), "m", gemini.Config{BaseURL: url, APIKey: standin.Key, Effort: effort})
		},
	} {
		r := newRig(t, providerNamed(name))
		r.script(standin.Turn{Text: "One."}, standin.Turn{Text: "Two."})
		for _, effort := range []string{"", "high"} {
			r.config.Model = must(model(r.server.URL, effort))
			r.ask("Go.", agent.ReasonAnswered)
			r.equal(name, r.last().Effort, effort)
		}
		_, err := model(r.server.URL, "hard")
		r.equal(name+" names the levels", strings.Contains(fmt.Sprint(err), "low, medium, high"), true)
	}
}

func TestClaudeHasRoomToThink(t *testing.T) {
	r := newRig(t, providerNamed("anthropic"))
	long := standin.Turn{Thought: "At length.", Tokens: 40_000, Text: "Done."}
	r.script(long, long)
	r.ask("Go.", agent.ReasonAnswered)
	r.config.Model = must(anthropic.New("claude-opus-4-1", anthropic.Config{BaseURL: r.server.URL, APIKey: standin.Key}))
	r.ask("An older model keeps a limit that it takes.", agent.ReasonCutOff)
}

func TestBuiltinSendsOnlyWhatGeminiTakes(t *testing.T) {
	r := newRig(t, providerNamed("gemini"))
	r.script(standin.Turn{Text: "One."}, standin.Turn{Text: "Two."})
	r.config = agent.Config{Model: r.config.Model, Protocol: agent.ProtocolBuiltin}
	file := func(name, content string) agent.Part {
		return agent.Part{File: &agent.File{Name: name, Content: []byte(content)}}
	}
	const workbook = "PK\x03\x04\x14\x00"
	for name, content := range map[string]string{"a.xlsx": workbook, "renamed.csv": workbook, "a.pdf": "%PDF-1.7", "a.parquet": "PAR1\x15\x00", "empty.csv": ""} {
		_, err := r.run(file(name, content))
		if said := fmt.Sprint(err); !strings.Contains(said, name) || !strings.Contains(said, "tools protocol") || len(r.conversation.History) > 0 {
			t.Errorf("%s gave %v", name, err)
		}
	}
	must(r.run(file("a.csv", "BMI\n1\n"), file("wide.csv", "\xff\xfea\x00\n\x00"), file("a.json", "{}"), file("a.tsv", "a\tb"), file("notes", "caf\xe9"), file("chart", string(picture()))))
	r.equal("files, images", []int{r.last().Files, r.last().Images}, []int{5, 1})

	r.conversation.History[0].Parts[1] = agent.Part{File: &agent.File{Name: "stored.xlsx", MIMEType: "application/zip", Content: []byte(workbook)}}
	r.ask("And now?", agent.ReasonAnswered)
	r.equal("a stored file is left out", strings.Contains(r.last().Texts[1], "`stored.xlsx` is left out"), true)
}
