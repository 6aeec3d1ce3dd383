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

func TestTextThatComesAsAListIsRead(t *testing.T) {
	r := newRig(t, providers[0])
	const content = `[{"type":"thinking","thinking":[{"type":"text","text":"Hmm."}]},{"type":"text","text":"Six."}]`
	url := r.serve(http.StatusOK, "text/event-stream", `data: {"choices":[{"delta":{"content":`+content+`},"finish_reason":"stop"}]}`+"\n\n")
	request := agent.Request{History: []agent.Message{{Role: agent.RoleUser, Parts: agent.Prompt("Hello.")}}}
	r.equal("the reply", must(must(r.model(url, "key")).Generate(r.Context(), request, nil)).Message.Text(), "Six.")
}

func TestOverflowsAreKnownInOtherWords(t *testing.T) {
	r := newRig(t, providers[0])
	for fields, status := range map[string]int{
		`"message":"Input tokens exceed the configured limit of 272000 tokens.","code":"context_length_exceeded"`:    400,
		`"message":"Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 41000."`:               429,
		`"message":"The decoder prompt (length 5000) is longer than the maximum model length of 4096."`:              400,
		`"message":"Unable to submit request because the input token count is 99 but model only supports up to 32."`: 400,
		`"message":"Request payload size exceeds the limit: 20971520 bytes."`:                                        400,
		`"message":"the prompt is longer than the context length currently available to the model"`:                  400, // Ollama
		`"message":"the input length exceeds the context length"`:                                                    400,
		`"message":"prompt too long; exceeded max context length by 12 tokens"`:                                      400,
		`"message":"Please reduce the length of the messages or completion."`:                                        400, // Groq
		`"message":"Input is too long for requested model."`:                                                         400, // Bedrock
		`"message":"Too many input tokens. Max input tokens: 8192"`:                                                  400,
		`"message":"The input (9 tokens) is longer than the model's context length (8 tokens)."`:                     400, // SGLang
		`"message":"Input length (9 tokens) exceeds the maximum allowed length (8 tokens)."`:                         400,
	} {
		if err := r.generate(r.serve(status, "application/json", `{"error":{`+fields+`}}`), "key"); !errors.Is(err, agent.ErrTooLong) {
			t.Errorf("%s gave %v", fields, err)
		}
	}
}

func TestSpentCreditAndDailyQuotasAreNotWaitedOut(t *testing.T) {
	const quota = `{"error":{"code":429,"message":"You exceeded your current quota, please check your plan and billing details.",` +
		`"details":[{"violations":[{"quotaId":"GenerateRequestsPer%sPerProjectPerModel"}]},{"retryDelay":"0.001s"}]}}`
	for _, c := range []struct {
		provider   string
		status     int
		body, want string
	}{
		{"responses", 429, `{"error":{"message":"m","type":"insufficient_quota","code":"credit_balance_exhausted"}}`, "credit"},
		{"responses", 429, `{"error":{"message":"m","code":"project_spend_limit_exceeded"}}`, "credit"},
		{"responses", 429, `{"error":{"message":"m","code":"organization_usage_limit_exceeded"}}`, "credit"},
		{"openai", 402, `{"error":{"message":"Insufficient Balance"}}`, "credit"},
		{"openai", 402, `{"error":"Out of funds"}`, "credit"},
		{"openai", 503, `{"error":"The model is loading"}`, "busy"},
		{"openai", 400, `{"error":{"message":"m","type":"invalid_request_error","code":"tool_use_failed"}}`, "busy"},
		{"openai", 429, `{"error":{"message":"Rate limit reached on tokens per day (TPD): Limit 100000","code":"rate_limit_exceeded"}}`, "day"},
		{"openai", 429, `{"message":"Too many tokens per day, please wait before trying again."}`, "day"},
		{"openai", 429, "[" + fmt.Sprintf(quota, "Day") + "]", "day"},
		{"openai", 429, `{"message":"Too many tokens, please wait before trying again."}`, "busy"},
		{"openai", 429, `{"error":{"message":"Rate limit reached on tokens per minute (TPM). Upgrade at /settings/billing"}}`, "busy"},
		{"anthropic", 429, `{"type":"error","error":{"type":"rate_limit_error","message":"m","details":{"error_code":"enforced_spend_limit_reached"}}}`, "credit"},
		{"anthropic", 400, `{"type":"error","error":{"type":"invalid_request_error","message":"Your credit balance is too low"}}`, "credit"},
		{"gemini", 429, `{"error":{"code":429,"message":"Your prepayment credits are depleted."}}`, "credit"},
		{"gemini", 429, `{"error":{"code":429,"message":"Your project has exceeded its monthly spending cap."}}`, "credit"},
		{"gemini", 429, fmt.Sprintf(quota, "Day"), "day"},
		{"gemini", 429, fmt.Sprintf(quota, "Minute"), "busy"},
	} {
		r := newRig(t, providerNamed(c.provider))
		r.script(standin.Turn{Status: c.status, Body: c.body})
		r.equal(c.body, kindOf(r.generate(r.server.URL, standin.Key)), c.want)
	}
}

func TestAConversationOutgrowsTheModel(t *testing.T) {
	overflows := map[string]string{
		"openai":         "This model's maximum context length is 128000 tokens. However, your messages resulted in 130000 tokens.",
		"responses":      "Your input exceeds the context window of this model.",
		"vllm":           "The decoder prompt (length 5000) is longer than the maximum model length of 4096.",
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
