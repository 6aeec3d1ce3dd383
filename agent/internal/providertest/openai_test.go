package providertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/openai"
	"github.com/cellar/cellar/internal/testing/standin"
)

// inProcess hands every request to a stand-in, whatever its address.
type inProcess struct{ http.Handler }

func (p inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	response := httptest.NewRecorder()
	p.ServeHTTP(response, request)
	return response.Result(), nil
}

// atOpenAI gives the rig a model with no base URL, whose requests reach the stand-in and no network.
func (r *rig) atOpenAI(name string, turns ...standin.Turn) {
	r.server = standin.Responses(r.T, turns...)
	transport := http.DefaultTransport
	defer func() { http.DefaultTransport = transport }()
	http.DefaultTransport = inProcess{r.server}
	r.config.Model = must(openai.New(name, openai.Config{APIKey: standin.Key}))
}

func (r *rig) paths() (paths []string) {
	for _, request := range r.server.Requests() {
		paths = append(paths, strings.TrimPrefix(request.Path, "/v1/"))
	}
	return paths
}

var oneCall = []standin.Turn{calling(standin.Python("1")), {Text: "One."}}

func TestOpenAIItselfGetsResponses(t *testing.T) {
	r := newRig(t, providers[0])
	r.atOpenAI("gpt-5.6", oneCall...)
	r.ask("Go.", agent.ReasonAnswered)
	r.equal("paths, reasoning", []any{r.paths(), r.last().Thoughts}, []any{[]string{"responses", "responses"}, 1})

	r.atOpenAI("gpt-5.6", standin.Turn{Text: "Yes."}) // another account, which cannot read that reasoning
	r.ask("Sure?", agent.ReasonAnswered)
	r.equal("refusals, results", []any{len(r.server.Refusals()), r.last().Results}, []any{1, []string{"ran 1"}})

	r.atOpenAI("gpt-4.1", standin.Turn{Calls: oneCall[0].Calls}, oneCall[1])
	r.ask("Again.", agent.ReasonAnswered)
	r.equal("refusals of a model that does not reason", len(r.server.Refusals()), 1)
}

func TestAGatewayToOpenAIIsFollowedToResponses(t *testing.T) {
	r := newRig(t, provider{"gateway", standin.Responses, providers[0].model})
	r.script(oneCall...)
	r.ask("Go.", agent.ReasonAnswered)
	r.equal("paths, refusals", []any{r.paths(), len(r.server.Refusals())}, []any{[]string{"responses", "responses"}, 1})

	r.config.Model = must(openai.New("gpt", openai.Config{BaseURL: r.server.URL, APIKey: standin.Key, API: openai.ChatCompletions}))
	_, err := r.run(agent.Part{Text: "More."})
	r.equal("the error when the API is fixed", []any{strings.Contains(fmt.Sprint(err), "use /v1/responses"), len(r.server.Refusals())}, []any{true, 1})
}

func TestAConversationStoredFromChatCompletionsGoesOn(t *testing.T) {
	const stored = `{"version":1,"key":"k","protocol":"tools","history":[{"role":"user","parts":[{"text":"Go."}]},
		{"role":"model","origin":"openai:NAME","parts":[{"tool_call":{"id":"call.7","name":"run_python","arguments":"{\"code\":\"1\"}"}}]},
		{"role":"user","parts":[{"tool_result":{"call_id":"call.7","name":"run_python","text":"1"}}]}]}`
	for name, want := range map[string][]any{"gpt-4.1": {[]string{"chat/completions"}, 0}, "gpt-5.6": {[]string{"responses"}, 1}} {
		r := newRig(t, providers[0])
		r.equal("stored", json.Unmarshal([]byte(strings.Replace(stored, "NAME", name, 1)), &r.conversation), nil)
		r.atOpenAI(name, standin.Turn{Text: "One."})
		r.ask("And?", agent.ReasonAnswered)
		r.equal(name, []any{r.paths(), len(r.server.Refusals())}, want)
		r.equal("results", r.last().Results, []string{"1"})
	}
}

func TestResponsesOfOtherShapes(t *testing.T) {
	r := newRig(t, providerNamed("responses"))
	generate := func(events ...string) (string, agent.Reply, error) {
		var streamed string
		url := r.serve(http.StatusOK, "text/event-stream", "data: "+strings.Join(events, "\n\ndata: ")+"\n\n")
		reply, err := must(r.model(url, "key")).Generate(t.Context(), agent.Request{}, func(part agent.Part) { streamed += part.Text })
		return streamed, reply, err
	}
	ended := func(how string, contents ...string) string {
		return `{"type":"response.` + how + `","response":{"output":[{"type":"message","content":[` + strings.Join(contents, `]},{"type":"message","content":[`) + `]}]}}`
	}
	const delta, text = `{"type":"response.output_text.delta","output_index":%d,"delta":"So."}`, `{"type":"output_text","text":"So."}`
	streamed, reply, _ := generate(fmt.Sprintf(delta, 0), fmt.Sprintf(delta, 1), ended("completed", text, text))
	r.equal("two messages", []string{streamed, reply.Message.Text()}, []string{"So.\n\nSo.", "So.\n\nSo."})
	_, reply, _ = generate(ended("incomplete", text))
	r.equal("an item that was never done", []any{reply.Finish, reply.Message.Text()}, []any{agent.FinishCutOff, "So."})
	_, reply, _ = generate(ended("completed", `{"type":"refusal","refusal":"No."}`))
	r.equal("a refusal", []any{reply.Finish, reply.Detail}, []any{agent.FinishBlocked, "No."})

	for event, want := range map[string]string{
		`{"type":"error","code":"context_length_exceeded","message":"m"}`:                              "too long",
		`{"type":"error","error":{"type":"insufficient_quota","message":"m"}}`:                         "credit",
		`{"type":"response.failed","response":{"error":{"code":"rate_limit_exceeded","message":"m"}}}`: "busy",
		`{"type":"response.failed","response":{"error":{"code":"invalid_prompt","message":"m"}}}`:      "final",
	} {
		_, _, err := generate(event)
		r.equal(event, kindOf(err), want)
	}
}

func kindOf(err error) string {
	_, isBusy := errors.AsType[*agent.BusyError](err)
	switch {
	case err == nil:
		return "none"
	case isBusy:
		return "busy"
	case errors.Is(err, agent.ErrTooLong):
		return "too long"
	case strings.Contains(err.Error(), "add credit"):
		return "credit"
	case strings.Contains(err.Error(), "daily quota is used up"):
		return "day"
	}
	return "final"
}
