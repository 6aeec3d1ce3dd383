package providertest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/testing/standin"
)

// serve answers every request alike.
func (r *rig) serve(status int, contentType, body string) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	r.Cleanup(server.Close)
	return server.URL
}

func (r *rig) generate(url, key string) error {
	request := agent.Request{History: []agent.Message{{Role: agent.RoleUser, Parts: agent.Prompt("Hello.")}}}
	_, err := must(r.model(url, key)).Generate(r.Context(), request, nil)
	return err
}

func TestAWrongAddressIsNamedAndNotRetried(t *testing.T) {
	forEach(t, func(r *rig) {
		for kind, body := range map[string]string{"text/html": "<html>Sign in</html>", "application/json": `{"error":"Unexpected endpoint"}`} {
			err := r.generate(r.serve(http.StatusOK, kind, body), "key")
			if _, isBusy := errors.AsType[*agent.BusyError](err); isBusy || !strings.Contains(fmt.Sprint(err), "_BASE_URL") {
				r.Errorf("%s: %v", kind, err)
			}
		}
	})
}

func TestOverflowsAreKnownInOtherWords(t *testing.T) {
	r := newRig(t, providers[0])
	for fields, status := range map[string]int{
		`"message":"Input tokens exceed the configured limit of 272000 tokens.","code":"context_length_exceeded"`:    400,
		`"message":"Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 41000."`:               429,
		`"message":"The decoder prompt (length 5000) is longer than the maximum model length of 4096."`:              400,
		`"message":"Unable to submit request because the input token count is 99 but model only supports up to 32."`: 400,
		`"message":"Request payload size exceeds the limit: 20971520 bytes."`:                                        400,
	} {
		if err := r.generate(r.serve(status, "application/json", `{"error":{`+fields+`}}`), "key"); !errors.Is(err, agent.ErrTooLong) {
			t.Errorf("%s gave %v", fields, err)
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
