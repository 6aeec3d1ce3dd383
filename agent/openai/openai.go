// Package openai is the provider for OpenAI, through its Responses API, and for
// servers that speak Chat Completions, such as Ollama, vLLM and llama.cpp.
package openai

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// API is one of OpenAI's two ways to ask a model.
type API string

// The APIs.
const (
	Responses       API = "responses"
	ChatCompletions API = "chat"
)

// Config sets up a [Model]. The zero value reads the environment.
type Config struct {
	// APIKey is OPENAI_API_KEY by default. With a BaseURL, it may be missing.
	APIKey string
	// BaseURL is OPENAI_BASE_URL by default, such as http://localhost:11434/v1.
	BaseURL string
	// MaxTokens caps a reply, with its reasoning. The default is the server's.
	MaxTokens int
	// Effort says how much the model reasons: none, minimal, low, medium, high,
	// xhigh or max. Not every model takes each. The default is the model's.
	Effort string
	// API is by default Responses for OpenAI itself. Other servers, and a conversation that
	// the model began there, get Chat Completions unless the server says to use Responses.
	API API
}

// Model is an [agent.Model]. It is safe for concurrent use.
type Model struct {
	name        string
	maxTokens   int64
	effort      sdk.ReasoningEffort
	api         API
	isOpenAI    bool
	provider    service.Service
	completions sdk.ChatCompletionService
	responses   responses.ResponseService

	// A name does not tell these, least of all a gateway's, so they are learnt from refusals.
	needsResponses, cannotReason atomic.Bool
}

// New returns the named model. It makes no request.
func New(name string, config Config) (*Model, error) {
	provider := service.Service{Name: "openai", Key: "OPENAI_API_KEY", URL: "OPENAI_BASE_URL"}
	key := strings.TrimSpace(cmp.Or(config.APIKey, os.Getenv(provider.Key)))
	base := cmp.Or(config.BaseURL, os.Getenv(provider.URL))
	if err := cmp.Or(provider.CheckURL(base), provider.CheckEffort(config.Effort, "none", "minimal", "low", "medium", "high", "xhigh", "max")); err != nil {
		return nil, err
	}
	if !slices.Contains([]API{"", Responses, ChatCompletions}, config.API) {
		return nil, fmt.Errorf("openai: the API cannot be %.40q: give %q or %q", config.API, Responses, ChatCompletions)
	}
	if key == "" && base == "" {
		return nil, errors.New("openai: there is no API key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own")
	}
	base = cmp.Or(base, "https://api.openai.com/v1/")
	address, _ := url.Parse(base)
	host := strings.ToLower(address.Hostname())
	options := append(sdk.DefaultClientOptions(), option.WithEnvironmentProduction(), option.WithBaseURL(base), option.WithAPIKey(key),
		option.WithMaxRetries(0), option.WithMiddleware(readRefusals), option.WithHTTPClient(service.Bound(&http.Client{})))
	if config.API == "" && !strings.HasSuffix(host, ".openai.com") {
		config.API = chatFirst
	}
	return &Model{
		name: name, maxTokens: int64(config.MaxTokens), effort: sdk.ReasoningEffort(config.Effort), api: config.API, provider: provider,
		isOpenAI:    strings.HasSuffix(host, ".openai.com") || strings.HasSuffix(host, ".azure.com"),
		completions: sdk.NewChatCompletionService(options...), responses: responses.NewResponseService(options...),
	}, nil
}

// chatFirst is Chat Completions for as long as the server takes it.
const chatFirst API = "chat first"

// Each API has its own form of a part's Native, and so its own origin.
func (m *Model) chatOrigin() string      { return "openai:" + m.name }
func (m *Model) responsesOrigin() string { return "openai-responses:" + m.name }

// Generate implements [agent.Model].
func (m *Model) Generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	return m.provider.Generate(ctx, request, stream, m.generate)
}

func (m *Model) generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	if request.RunCode {
		return agent.Reply{}, errors.New("the builtin protocol is not offered: use the tools or fences protocol")
	}
	if m.triesChat(request.History) {
		reply, err := m.chat(ctx, request, stream)
		// OpenAI's reasoning models take tools only through Responses, and say so.
		if refused := refusalIn(err); m.api == ChatCompletions || refused.Status/100 != 4 || !strings.Contains(refused.Message, "v1/responses") {
			return reply, m.explain(err)
		}
		m.needsResponses.Store(true)
	}
	reasons := !m.cannotReason.Load()
	reply, err := m.respond(ctx, request, reasons, stream)
	refused := refusalIn(err)
	if reasons && strings.Contains(refused.Message, "Encrypted content is not supported") {
		m.cannotReason.Store(true)
	} else if !strings.Contains(refused.Code, "invalid_encrypted_content") { // as another account's is
		return reply, m.explain(err)
	}
	reply, err = m.respond(ctx, request, false, stream)
	return reply, m.explain(err)
}

func (m *Model) triesChat(history []agent.Message) bool {
	if m.api == Responses || m.needsResponses.Load() {
		return false
	}
	for _, message := range slices.Backward(history) {
		if message.Origin != "" && m.api == "" {
			return message.Origin == m.chatOrigin()
		}
	}
	return m.api != ""
}
