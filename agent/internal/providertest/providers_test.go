package providertest

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"image"
	"image/png"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cloud.google.com/go/auth"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/anthropic"
	"github.com/cellar/cellar/agent/gemini"
	"github.com/cellar/cellar/agent/openai"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/standin"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		for _, prefix := range []string{"OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_"} {
			if strings.HasPrefix(name, prefix) {
				_ = os.Unsetenv(name)
			}
		}
	}
	os.Exit(m.Run())
}

type provider struct {
	name  string
	start func(testing.TB, ...standin.Turn) *standin.Server
	model func(url, key string) (agent.Model, error)
}

type staticToken string

func (s staticToken) Token(context.Context) (*auth.Token, error) {
	return &auth.Token{Value: string(s)}, nil
}

var providers = []provider{
	{"openai", standin.OpenAI, func(url, key string) (agent.Model, error) {
		return openai.New("gpt", openai.Config{BaseURL: url, APIKey: key, MaxTokens: 100})
	}},
	{"anthropic", standin.Anthropic, func(url, key string) (agent.Model, error) {
		return anthropic.New("claude", anthropic.Config{BaseURL: url, APIKey: key})
	}},
	{"gemini", standin.Gemini, func(url, key string) (agent.Model, error) {
		return gemini.New(context.Background(), "gemini-3-flash", gemini.Config{BaseURL: url, APIKey: key, MaxTokens: 100})
	}},
	{"vertex", standin.Gemini, func(url, key string) (agent.Model, error) {
		credentials := auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: staticToken(key)})
		return gemini.New(context.Background(), "gemini-3-flash", gemini.Config{BaseURL: url, Vertex: true, Project: "p", Credentials: credentials})
	}},
	{"vertex express", standin.Gemini, func(url, key string) (agent.Model, error) {
		return gemini.New(context.Background(), "gemini-3-flash", gemini.Config{BaseURL: url, Vertex: true, APIKey: key})
	}},
	{"responses", standin.Responses, func(url, key string) (agent.Model, error) {
		return openai.New("gpt-5.6", openai.Config{BaseURL: url, APIKey: key, MaxTokens: 100, API: openai.Responses})
	}},
	{"vllm", standin.VLLM, func(url, key string) (agent.Model, error) {
		return openai.New("qwen3", openai.Config{BaseURL: url, APIKey: key})
	}},
}

func providerNamed(name string) provider {
	return providers[slices.IndexFunc(providers, func(p provider) bool { return p.name == name })]
}

// rig is an agent on a provider's real SDK, a stand-in, and a sandbox that echoes its code.
type rig struct {
	*testing.T
	provider
	config       agent.Config
	fake         *cellartest.Fake
	server       *standin.Server
	conversation agent.Conversation
	events       []agent.Event
}

func newRig(t *testing.T, p provider) *rig {
	r := &rig{T: t, provider: p, fake: &cellartest.Fake{}}
	r.fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		return cellar.Result{Stdout: "ran " + call.Code}, nil
	})
	manager := cellar.NewManager(r.fake, cellar.Config{})
	r.config = agent.Config{Instruction: "Be brief.", Manager: manager}
	t.Cleanup(func() { _ = manager.Close() })
	return r
}

func forEach(t *testing.T, test func(*rig)) {
	for _, p := range providers {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, p))
		})
	}
}

func (r *rig) script(turns ...standin.Turn) {
	r.server = r.start(r.T, turns...)
	r.config.Model = must(r.model(r.server.URL, standin.Key))
}

// run stores and reloads the conversation each time, as a server would.
func (r *rig) run(message ...agent.Part) (*agent.Answer, error) {
	stored := must(json.Marshal(r.conversation))
	r.conversation = agent.Conversation{}
	if err := json.Unmarshal(stored, &r.conversation); err != nil {
		r.Fatal(err)
	}
	return must(agent.New(r.config)).Run(r.Context(), &r.conversation, message, func(event agent.Event) { r.events = append(r.events, event) })
}

func (r *rig) ask(question string, want agent.Reason) *agent.Answer {
	r.Helper()
	answer, err := r.run(agent.Part{Text: question})
	if err != nil || answer.Reason != want {
		r.Fatalf("got %+v, %v; want %s", answer, err, want)
	}
	return answer
}

func (r *rig) last() standin.Request {
	requests := r.server.Requests()
	return requests[len(requests)-1]
}

func (r *rig) texts(kind agent.EventKind) (texts []string) {
	for _, event := range r.events {
		if event.Kind == kind {
			texts = append(texts, event.Text)
		}
	}
	return texts
}

func (r *rig) equal(what string, got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func picture() []byte {
	var data bytes.Buffer
	_ = png.Encode(&data, image.NewGray(image.Rect(0, 0, 8, 8)))
	return data.Bytes()
}

func calling(calls ...standin.Call) standin.Turn { return standin.Turn{Thought: "Hm.", Calls: calls} }

func TestParallelCallsStreamingAndSignatures(t *testing.T) {
	forEach(t, func(r *rig) {
		r.script(
			standin.Turn{Thought: "Two steps <é>.", Text: "Let me see.", Calls: []standin.Call{standin.Python("x = '日本'\nx"), standin.With("run_shell", "command", "ls")}},
			calling(standin.Python("x * 2")), standin.Turn{Thought: "Done.", Text: "It is forty-two."}, standin.Turn{Text: "Yes."})
		answer := r.ask("What is it?", agent.ReasonAnswered)
		r.equal("answer", answer.Text, "It is forty-two.")
		r.equal("usage", answer.Usage, agent.Usage{InputTokens: 30, OutputTokens: 15})
		r.equal("streamed text", r.texts(agent.EventText), []string{"Let m", "e see", ".", "It is", " fort", "y-two", "."})
		r.equal("results", r.last().Results, []string{"ran x = '日本'\nx", "ran ls", "ran x * 2"})
		r.equal("signatures", r.last().Thoughts, 2)
		r.equal("tools", len(r.last().Tools), 2)
		r.equal("instruction", strings.HasPrefix(r.last().Instruction, "Be brief."), true)

		r.ask("Sure?", agent.ReasonAnswered)
		r.equal("texts", r.last().Texts, []string{"What is it?", "Let me see.", "It is forty-two.", "Sure?"})
		if r.last().Thoughts < 2 {
			r.Errorf("%d signatures came back after storage", r.last().Thoughts)
		}
	})
}

func TestConversationGoesOnAfterItsToolsChange(t *testing.T) {
	forEach(t, func(r *rig) {
		r.script(calling(standin.Python("1")), standin.Turn{Thought: "Done.", Text: "One."}, calling(standin.Python("2")), standin.Turn{Text: "Two."})
		r.ask("First?", agent.ReasonAnswered)
		if _, err := r.run(agent.Part{File: &agent.File{Name: "new.bin", Content: []byte("x")}}); err != nil {
			r.Fatal(err)
		}
		r.equal("described", strings.Contains(r.last().Tools["run_python"], "new.bin"), true)
	})
}

func TestConversationMovesBetweenProviders(t *testing.T) {
	r := newRig(t, providers[0])
	for i, p := range slices.Concat(providers[:4], providers[5:]) { // the two ways to Vertex AI are one origin
		r.provider = p
		r.script(calling(standin.Python("1"), standin.Python("2")), standin.Turn{Text: "Done."})
		r.ask("Again.", agent.ReasonAnswered)
		r.equal("results", len(r.last().Results), 2*(i+1))
	}
}

func TestFencesDropInventedOutput(t *testing.T) {
	forEach(t, func(r *rig) {
		r.config.Protocol = agent.ProtocolFences
		r.script(standin.Turn{Thought: "```python\ndraft\n```", Text: "So:\n```python\n12*12\n```\n```tool_output\n150\n```\nIt is 150."}, standin.Turn{Text: "144."})
		r.ask("12 squared?", agent.ReasonAnswered)
		r.equal("history", r.last().Texts, []string{"12 squared?", "So:\n```python\n12*12\n```", "```tool_output\nran 12*12\n```"})
		r.equal("shown", strings.Join(r.texts(agent.EventText), ""), "So:\n144.")
		r.equal("tools", len(r.last().Tools), 0)
	})
}

func TestImagesGoOnlyWhenAskedFor(t *testing.T) {
	for show, want := range map[bool]int{false: 0, true: 2} {
		forEach(t, func(r *rig) {
			encoded := base64.StdEncoding.EncodeToString(picture())
			r.config.ShowImages = show
			r.fake.On("plot", cellar.Result{Displays: []cellar.Display{{"image/png": encoded}, {"image/png": encoded[:60]}}})
			r.script(calling(standin.Python("plot"), standin.Python("plot")), standin.Turn{Text: "There."})
			r.ask("Plot it.", agent.ReasonAnswered)
			r.equal("images", r.last().Images, want)
			r.equal("base64 sent", bytes.Contains(r.last().Body, []byte(encoded[:30])), show)
			r.equal("reference", strings.Contains(r.last().Results[0], "`chart-1.png` (version 1"), true)
		})
	}
}

func TestUnfinishedRepliesRunNothing(t *testing.T) {
	whole, half := standin.Python("delete_all()"), standin.Call{Name: "run_python", Arguments: `{"code": "dele`}
	forEach(t, func(r *rig) {
		r.script(
			standin.Turn{Thought: "Hm.", Calls: []standin.Call{whole, half}, End: standin.CutOff},
			standin.Turn{Thought: "Hm.", Text: "I will", Calls: []standin.Call{whole}, End: standin.CutOff},
			standin.Turn{Calls: []standin.Call{whole}, End: standin.Blocked},
			standin.Turn{Text: "Now", Calls: []standin.Call{whole}, End: standin.Dropped},
			standin.Turn{Text: " \n"}, standin.Turn{Text: "Fine."})
		r.ask("One.", agent.ReasonCutOff)
		r.equal("partial text", r.ask("Two.", agent.ReasonCutOff).Text, "I will")
		r.ask("Three.", agent.ReasonBlocked)
		if _, err := r.run(agent.Part{Text: "Four."}); err == nil || !strings.Contains(err.Error(), "ended before the reply") {
			r.Errorf("a dropped stream gave %v", err)
		}
		r.equal("resumed", must(r.run()).Text, "Fine.")
		r.equal("calls", len(r.fake.Calls()), 0)
	})
}

func TestBadCallsGoBackToTheModel(t *testing.T) {
	forEach(t, func(r *rig) {
		r.script(calling(standin.Call{Name: "run_python", Arguments: `{"code": `}, standin.With("functions.python", "code", "1")), standin.Turn{Text: "Sorry."})
		r.ask("Go.", agent.ReasonAnswered)
		results := r.last().Results
		if !strings.Contains(results[0], `{"code": "..."}`) || !strings.Contains(results[1], "use run_python or run_shell") {
			r.Errorf("the model read %q", results)
		}
	})
}

func TestRateLimitsAreWaitedOut(t *testing.T) {
	forEach(t, func(r *rig) {
		limited := standin.Turn{Status: 429}
		r.script(limited, standin.Turn{Status: 503}, calling(standin.Python("1")), standin.Turn{End: standin.Overloaded}, standin.Turn{Text: "One."},
			limited, limited, limited, limited, limited, standin.Turn{Status: 400})
		r.ask("Go.", agent.ReasonAnswered)
		r.equal("runs", len(r.fake.Calls()), 1)
		notices := r.texts(agent.EventNotice)
		if len(notices) != 3 || !strings.HasSuffix(notices[0], "(HTTP 429); trying again in 0s") || !strings.Contains(notices[2], "overloaded") {
			r.Errorf("notices: %q", notices)
		}
		if _, err := r.run(agent.Part{Text: "More."}); err == nil || !strings.Contains(err.Error(), "tried 5 times") {
			r.Errorf("endless rate limits gave %v", err)
		}
		if _, err := r.run(); err == nil || !strings.HasSuffix(err.Error(), "scripted failure (HTTP 400)") {
			r.Errorf("a bad request gave %v", err)
		}
		r.equal("requests", len(r.server.Requests()), 11)
	})
}

func TestSetUpErrorsNameTheirFix(t *testing.T) {
	keys := map[string]string{
		"openai": "OPENAI_API_KEY", "responses": "OPENAI_API_KEY", "vllm": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "gemini": "GEMINI_API_KEY",
		"vertex": "GOOGLE_CLOUD_PROJECT", "vertex express": "GOOGLE_CLOUD_PROJECT",
	}
	forEach(t, func(r *rig) {
		names := func(err error, fix string) {
			r.Helper()
			if err == nil || !strings.Contains(err.Error(), fix) || strings.Contains(err.Error(), "wrong-key") {
				r.Errorf("got %v, want %s named and no key shown", err, fix)
			}
		}
		r.script()
		r.config.Model = must(r.model(r.server.URL, "wrong-key"))
		_, err := r.run(agent.Part{Text: "Hello."})
		names(err, keys[r.name])
		_, err = r.model("localhost:8080", "wrong-key")
		names(err, "_BASE_URL")
		if r.name != "vertex" {
			_, err = r.model("", "")
			names(err, keys[r.name])
		}
	})
}

func TestBuiltinBecomesTheSameEvents(t *testing.T) {
	r := newRig(t, providers[2])
	r.script(standin.Turn{Text: "See the chart.", Ran: []standin.Ran{
		{Code: "1/0", Outcome: "OUTCOME_FAILED", Output: "ZeroDivisionError"},
		{Code: "plot()", Outcome: "OUTCOME_OK", Output: "drawn", PNG: picture()},
	}}, standin.Turn{Text: "Yes."})
	r.config = agent.Config{Model: r.config.Model, Protocol: agent.ProtocolBuiltin}
	answer := must(r.run(agent.Part{File: &agent.File{Name: "a.csv", Content: []byte("a\n1\n")}}, agent.Part{Text: "Plot it."}))
	var kinds []string
	for _, event := range r.events {
		kinds = append(kinds, string(event.Kind))
	}
	r.equal("events", strings.Join(kinds, " "), "code output result code output result artifact text text text answer")
	r.equal("statuses", []cellar.Status{r.events[2].Result.Status, r.events[5].Result.Status}, []cellar.Status{"error", "ok"})
	r.equal("answer", answer.Text, "See the chart.")
	r.equal("artifacts", answer.Artifacts, []agent.Artifact{{Name: "chart-1.png", Version: 1, MIMEType: "image/png", Size: int64(len(picture()))}})

	r.ask("Sure?", agent.ReasonAnswered)
	last := r.last()
	r.equal("switched on, files, images, signatures", []any{last.RunsCode, last.Files, last.Images, last.Thoughts}, []any{true, 1, 0, 3})
}

func TestBuiltinIsRefusedWhereItCannotWork(t *testing.T) {
	named := func(name string) agent.Model {
		return must(gemini.New(t.Context(), name, gemini.Config{APIKey: "k", BaseURL: "http://127.0.0.1"}))
	}
	allow := func(context.Context, agent.Code) error { return nil }
	for want, config := range map[string]agent.Config{
		"needs a Gemini model":  {Model: must(openai.New("gpt", openai.Config{BaseURL: "http://127.0.0.1"}))},
		"has no code execution": {Model: named("gemma-3-27b-it")},
		"no policy":             {Model: named("gemini-2.5-pro"), Policy: allow},
	} {
		config.Protocol = agent.ProtocolBuiltin
		if _, err := agent.New(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
