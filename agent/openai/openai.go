// Package openai is the provider for OpenAI, and for servers that speak its
// Chat Completions API, such as Ollama, vLLM and llama.cpp.
package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"

	sdk "github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// Config sets up a [Model]. The zero value reads the environment.
type Config struct {
	// APIKey is OPENAI_API_KEY by default. With a BaseURL, it may be missing.
	APIKey string
	// BaseURL is OPENAI_BASE_URL by default, such as http://localhost:11434/v1.
	BaseURL string
	// MaxTokens caps a reply. The default is the server's.
	MaxTokens int
}

// Model is an [agent.Model]. It is safe for concurrent use.
type Model struct {
	name        string
	maxTokens   int64
	isOpenAI    bool
	provider    service.Service
	completions sdk.ChatCompletionService
}

// New returns the named model. It makes no request.
func New(name string, config Config) (*Model, error) {
	provider := service.Service{Name: "openai", Key: "OPENAI_API_KEY", URL: "OPENAI_BASE_URL"}
	key := strings.TrimSpace(cmp.Or(config.APIKey, os.Getenv(provider.Key)))
	base := cmp.Or(config.BaseURL, os.Getenv(provider.URL))
	if err := provider.CheckURL(base); err != nil {
		return nil, err
	}
	if key == "" && base == "" {
		return nil, errors.New("openai: there is no API key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own")
	}
	options := append(sdk.DefaultClientOptions(), option.WithEnvironmentProduction(),
		option.WithBaseURL(cmp.Or(base, "https://api.openai.com/v1/")), option.WithAPIKey(key),
		option.WithMaxRetries(0), option.WithHTTPClient(service.Bound(&http.Client{})))
	isOpenAI := base == "" || strings.Contains(base, ".openai.com/") || strings.Contains(base, ".azure.com/")
	return &Model{name, int64(config.MaxTokens), isOpenAI, provider, sdk.NewChatCompletionService(options...)}, nil
}

func (m *Model) origin() string { return "openai:" + m.name }

// Generate implements [agent.Model].
func (m *Model) Generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	return m.provider.Generate(ctx, request, stream, m.generate)
}

func (m *Model) generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	params, err := m.params(request)
	if err != nil {
		return agent.Reply{}, err
	}
	chunks := m.completions.NewStreaming(ctx, params)
	defer func() { _ = chunks.Close() }()
	var reply replyBuilder
	for chunks.Next() {
		if text := reply.add(chunks.Current()); text != "" {
			stream(agent.Part{Text: text})
		}
	}
	if err := chunks.Err(); err != nil {
		return agent.Reply{}, m.explain(err)
	}
	if reply.finish == "" {
		return agent.Reply{}, service.Unfinished()
	}
	return reply.build(m.origin()), nil
}

func (m *Model) explain(err error) error {
	if inStream, ok := errors.AsType[*ssestream.StreamError](err); ok {
		return m.provider.Refused(service.Refusal{Status: http.StatusInternalServerError, Message: messageIn(inStream.Event.Data)})
	}
	refusal, ok := errors.AsType[*sdk.Error](err)
	if !ok {
		return m.provider.Failed(err)
	}
	if refusal.Code == "insufficient_quota" { // a 429 that no wait will cure
		return errors.New(cmp.Or(refusal.Message, refusal.Code))
	}
	body, _ := io.ReadAll(refusal.Response.Body)
	return m.provider.Refused(service.Refusal{
		Status: refusal.StatusCode, Message: cmp.Or(refusal.Message, messageIn(body)), Code: refusal.Code, Header: refusal.Response.Header,
	})
}

// messageIn reads an error's body, whose shape differs from server to server.
func messageIn(body []byte) string {
	var fields struct {
		Error   any
		Message string
	}
	_ = json.Unmarshal(body, &fields)
	if object, ok := fields.Error.(map[string]any); ok {
		fields.Error = object["message"]
	}
	text, _ := fields.Error.(string)
	return cmp.Or(text, fields.Message, string(body))
}
