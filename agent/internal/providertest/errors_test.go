package providertest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/standin"
)

// Gateways quote the key that they were sent, and any server can answer with anything.
func TestErrorsAreShortPrintableAndHoldNoKey(t *testing.T) {
	const key = "secret-key-0123"
	said := string(must(json.Marshal("\x1b[2J got " + key + "\n" + strings.Repeat("long ", 4000))))
	replies := map[string]struct {
		status int
		body   string
	}{
		"refusal":       {401, `{"error":{"code":401,"message":` + said + `}}`},
		"quota":         {429, `{"error":{"code":"insufficient_quota","message":` + said + `}}`},
		"in the stream": {200, "event: error\ndata: " + `{"error":{"code":400,"message":` + said + "}}\n\n"},
		"not a stream":  {200, said + "\n\n"},
	}
	forEach(t, func(r *rig) {
		for name, reply := range replies {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(reply.status)
				_, _ = fmt.Fprint(w, reply.body)
			}))
			request := agent.Request{History: []agent.Message{{Role: agent.RoleUser, Parts: agent.Prompt("Hello.")}}}
			_, err := must(r.model(server.URL, key)).Generate(r.Context(), request, func(agent.Part) {})
			server.Close()
			hasKey := r.name != "vertex" // whose SDK gets short-lived tokens by itself
			if err == nil || len(err.Error()) > 2000 || hasKey && strings.Contains(err.Error(), key) || strings.ContainsAny(err.Error(), "\x1b\n") {
				r.Errorf("%s: %.150q", name, fmt.Sprint(err))
			}
		}
	})
}

func TestOtherKeysInTheEnvironmentAreNotSent(t *testing.T) {
	for _, variable := range []string{"OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GEMINI_API_KEY"} {
		t.Setenv(variable, "other-key")
	}
	for _, p := range providers {
		sent := make(chan string, 1)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			sent <- fmt.Sprint(request.URL, request.Header)
			w.WriteHeader(http.StatusUnauthorized)
		}))
		_, _ = must(p.model(server.URL, "given-key")).Generate(t.Context(), agent.Request{}, func(agent.Part) {})
		server.Close()
		if request := <-sent; strings.Contains(request, "other-key") || !strings.Contains(request, "given-key") {
			t.Errorf("%s sent %s", p.name, request)
		}
	}
}

func TestAConversationOutgrowsTheModel(t *testing.T) {
	overflows := map[string]string{
		"openai":         "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000 tokens.",
		"anthropic":      "prompt is too long: 234000 tokens > 200000 maximum",
		"gemini":         "The input token count (34000) exceeds the maximum number of tokens allowed (32768).",
		"vertex":         "The input token count exceeds the maximum number of tokens allowed 1048576.",
		"vertex express": "request (69716 tokens) exceeds the available context size (65536 tokens), try increasing it", // llama.cpp's
	}
	forEach(t, func(r *rig) {
		code := standin.Python(strings.Repeat("x", 1000))
		turns := append(slices.Repeat([]standin.Turn{calling(code, code)}, 10), standin.Turn{Text: "Done."})
		r.script(slices.Concat(turns, turns)...)
		r.server.SetWindow(20_000, overflows[r.name])
		for _, question := range []string{"First?", "Second?"} {
			r.ask(question, agent.ReasonAnswered)
			if first := strings.Join(r.last().Texts, " "); !strings.Contains(first, question) || !strings.Contains(first, "left out") {
				r.Errorf("the model read %.300q", first)
			}
		}
		r.equal("runs, messages kept", []int{len(r.fake.Calls()), len(r.conversation.History)}, []int{40, 44})
	})
}
