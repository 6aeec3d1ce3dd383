package providertest

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/testing/standin"
)

// The other tests prove nothing unless the stand-ins refuse what is wrong.
func TestStandInsRefuseDamagedRequests(t *testing.T) {
	damage := map[string][][2]string{
		"openai":    {{`"role":"assistant"`, `"role":"user"`}, {`"tool_call_id":"`, `"tool_call_id":"x`}, {`"Hm."`, `""`}, {`"role":"tool"}`, `"role":"tool"},{"role":"user","content":"And?"}`}},
		"vllm":      {{`"reasoning":`, `"reasoning_content":`}},
		"responses": {{`"call_id":"`, `"call_id":"x`}, {`"encrypted_content":"`, `"encrypted_content":"x`}, {`"id":"fc_2"`, `"id":""`}, {`"store":false`, `"store":true`}, {`"input_text"`, `"output_text"`}},
		"anthropic": {{`"role":"assistant"`, `"role":"user"`}, {`"tool_use_id":"`, `"tool_use_id":"x`}, {`"Hm."`, `"Hm"`}, {`Be brief`, `Be long`}},
		"gemini":    {{`"role":"model"`, `"role":"assistant"`}, {`"fc-1"`, `"fc-2"`}, {`"thoughtSignature":"`, `"text":"`}, {`"thoughtSignature":"`, `"thoughtSignature":"AAAA`}},
	}
	common := [][2]string{{`"Go."`, `""`}, {`"type":"string"`, `"type":"text"`}, {`"required":["code"]`, `"required":["source"]`}, {`{`, `{"surprise":1,`}}
	for name := range damage {
		p := providerNamed(name)
		r := newRig(t, p)
		r.script(calling(standin.Python("1")), standin.Turn{Text: "One."}, standin.Turn{Text: "Control."})
		r.ask("Go.", agent.ReasonAnswered)
		good := r.last()
		post := func(body string) int {
			request := httptest.NewRequest(http.MethodPost, good.Path+"?alt=sse", strings.NewReader(body))
			request.Header = http.Header{"Authorization": {"Bearer " + standin.Key}, "X-Goog-Api-Key": {standin.Key}, "Anthropic-Version": {"1"}}
			response := httptest.NewRecorder()
			r.server.ServeHTTP(response, request)
			return response.Code
		}
		for _, change := range append(damage[p.name], common...) {
			if post(strings.Replace(string(good.Body), change[0], change[1], 1)) != http.StatusBadRequest {
				t.Fatalf("%s accepted %q", p.name, change)
			}
		}
		r.server.Refusals()
		r.equal("the undamaged request", post(string(good.Body)), http.StatusOK)
	}
}

func TestHabitsOfCompatibleServers(t *testing.T) {
	call := func(id, code, extra string) string {
		return fmt.Sprintf(`data: {"choices":[{"delta":{"tool_calls":[{"index":0,"id":%q,%s"function":{"name":"run_python","arguments":"{\"code\":\"%s\"}"}}]}}]}`+"\n\n", id, extra, code)
	}
	const stop = `data: {"choices":[{"delta":{"content":"Done."},"finish_reason":"stop"}]}` + "\n\n"
	const signature = `"extra_content":{"google":{"thought_signature":"abc"}}`
	replies := make(chan string, 3)
	replies <- ": keep-alive\n\n" + call("a", "1", signature+",") + call("b", "2", "") + stop // one index, and "stop" after calls
	replies <- call("", "3", "") + call("", "4", "") + call("a", "5", "") + stop              // no ids, and one used before
	replies <- stop
	var last atomic.Value
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		last.Store(request.Header.Get("Authorization") + string(must(io.ReadAll(request.Body))))
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, <-replies)
	}))
	defer server.Close()
	r := newRig(t, providers[0])
	r.config.Model = must(r.model(server.URL, ""))
	r.ask("Go.", agent.ReasonAnswered)
	ran, ids := "", map[string]bool{}
	for _, message := range r.conversation.History {
		for _, part := range message.Parts {
			if part.ToolResult != nil {
				ran, ids[part.ToolResult.CallID] = ran+part.ToolResult.Text[4:], true
			}
		}
	}
	r.equal("code run, distinct ids", []any{ran, len(ids)}, []any{"12345", 5})
	if request := last.Load().(string); !strings.Contains(request, signature) || !strings.HasPrefix(request, "{") {
		t.Errorf("the last request has lost its signature, or has a key: %s", request)
	}
}

func TestKeysDoNotFollowRedirects(t *testing.T) {
	forEach(t, func(r *rig) {
		r.script(standin.Turn{Text: "Reached."})
		host := strings.TrimSuffix(r.server.URL, "/v1")
		redirector := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			http.Redirect(w, request, host+request.URL.String(), http.StatusTemporaryRedirect)
		}))
		defer redirector.Close()
		direct := r.config.Model
		r.config.Model = must(r.model(strings.Replace(r.server.URL, host, redirector.URL, 1), standin.Key))
		if _, err := r.run(agent.Part{Text: "Hello."}); err == nil || len(r.server.Requests()) > 0 {
			r.Errorf("the redirect was followed: %v", err)
		}
		r.config.Model = direct
		r.equal("control", must(r.run()).Text, "Reached.")
	})
}
