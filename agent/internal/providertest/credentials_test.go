package providertest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"cloud.google.com/go/auth"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/gemini"
	"github.com/cellar/cellar/internal/testing/standin"
)

// Each credential in these tests starts so.
const secret = "hush0123"

func (r *rig) keepsSecret(what string, err error) {
	r.Helper()
	if err == nil || len(err.Error()) > 2000 || strings.ContainsAny(err.Error(), "\x1b\n") {
		r.Errorf("%s: %.150q", what, fmt.Sprint(err))
	}
	for ; err != nil; err = errors.Unwrap(err) {
		if strings.Contains(err.Error(), secret) {
			r.Errorf("%s: the %T is %.300q", what, err, err)
		}
	}
}

// Gateways quote what they were sent, and any server can answer with anything.
func TestErrorsAreShortPrintableAndHoldNoCredential(t *testing.T) {
	t.Setenv("OPENAI_CUSTOM_HEADERS", "Gateway-Auth: Bearer "+secret+"-header")
	t.Setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway-Key: "+secret+"-header")
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	const end = "\r\nConnection: close\r\n\r\n"
	responses := map[string]string{
		"refusal":       "HTTP/1.1 401 No" + end + `{"error":{"code":401,"message":SAID}}`,
		"quota":         "HTTP/1.1 429 No" + end + `{"error":{"code":"insufficient_quota","message":SAID}}`,
		"busy":          "HTTP/1.1 503 No" + end + `{"detail":SAID}`,
		"in the stream": "HTTP/1.1 200 OK" + end + "event: error\ndata: " + `{"error":{"code":400,"message":SAID}}` + "\n\n",
		"not a stream":  "HTTP/1.1 200 OK" + end + "SAID\n\n",
		"a document":    "HTTP/1.1 200 OK\r\nContent-Type: application/json" + end + `{"detail":SAID}`,
		"not HTTP":      "SAID" + end,
		"bad trailer":   "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked" + end + "0\r\n" + secret + "/key\r\n\r\n",
	}
	for _, p := range providers {
		for name, response := range responses {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				_, _ = io.Copy(io.Discard, request.Body)
				var quoted []string
				for _, values := range request.Header {
					if strings.Contains(values[0], secret) {
						quoted = append(quoted, values[0])
					}
				}
				if len(quoted) == 0 {
					t.Errorf("%s sent no credential", p.name)
				}
				said := must(json.Marshal(fmt.Sprint("\x1b[2J got ", quoted, request.URL, "\n", strings.Repeat("long ", 4000))))
				connection, _, _ := http.NewResponseController(w).Hijack()
				_, _ = io.WriteString(connection, strings.ReplaceAll(response, "SAID", strings.ReplaceAll(string(said), "/", `\/`)))
				_ = connection.Close()
			}))
			r := newRig(t, p)
			r.keepsSecret(p.name+", "+name, r.generate(server.URL+"/"+secret+"inthegatewayspath/", secret+"/key"))
			server.Close()
		}
	}
	if logged.Len() > 0 {
		t.Errorf("an SDK logged %q", &logged)
	}
}

// replyWithKey has a stand-in give the turns to a client with a key of its own.
func (r *rig) replyWithKey(key string, turns ...standin.Turn) {
	r.server = r.start(r.T, turns...)
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		for _, values := range request.Header {
			values[0] = strings.ReplaceAll(values[0], key, standin.Key)
		}
		r.server.ServeHTTP(w, request)
	}))
	r.Cleanup(gateway.Close)
	path := strings.TrimLeft(strings.TrimPrefix(r.server.URL, "http://"), "0123456789.:")
	r.config.Model = must(r.model(gateway.URL+path, key))
}

func TestRepliesHoldNoCredential(t *testing.T) {
	forEach(t, func(r *rig) {
		for key, want := range map[string]string{secret + "/key": "[key]", "placeholder": "placeholder"} {
			r.conversation, r.events = agent.Conversation{}, nil
			r.replyWithKey(key, standin.Turn{Text: "The key " + key + " is hush"})
			r.equal("answer", r.ask("Hello.", agent.ReasonAnswered).Text, "The key "+want+" is hush")
			r.equal("streamed", strings.Join(r.texts(agent.EventText), ""), "The key "+want+" is hush")

			r.config.MaxTurns = 1
			r.replyWithKey(key, standin.Turn{Calls: []standin.Call{standin.Python(key)}})
			r.conversation = agent.Conversation{}
			r.ask("Hello.", agent.ReasonTurnLimit)
			r.equal("code", r.fake.Calls()[len(r.fake.Calls())-1].Code, want)
			r.equal("kept", bytes.Contains(must(json.Marshal([]any{r.events, r.conversation})), []byte(secret)), false)
		}
	})
}

func TestAFailedSignInShowsNoCredential(t *testing.T) {
	r := newRig(t, providers[3])
	tokens := r.serve(http.StatusBadRequest, "text/plain", "invalid_grant for "+secret)
	provider := must(auth.New3LOTokenProvider(&auth.Options3LO{
		ClientID: "c", ClientSecret: secret, RefreshToken: secret, AuthURL: tokens, TokenURL: tokens, AuthStyle: auth.StyleInParams,
	}))
	config := gemini.Config{Vertex: true, Project: "p", BaseURL: tokens, Credentials: auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: provider})}
	r.config.Model = must(gemini.New(t.Context(), "gemini-3-flash", config))
	_, err := r.run(agent.Part{Text: "Hello."})
	r.keepsSecret("a refused refresh token", err)
	r.equal("cause and fix", strings.Contains(fmt.Sprint(err), "invalid_grant): set GOOGLE_APPLICATION_CREDENTIALS"), true)

	// With this variable set, Google's library looks nowhere else.
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", `{"private_key": "`+secret+`"}`)
	config.Credentials = nil
	_, err = gemini.New(t.Context(), "gemini-3-flash", config)
	r.keepsSecret("a key file's content in place of its path", err)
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
