// Package gemini is the provider for Google's Gemini models, by API key or on Vertex AI.
package gemini

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/auth"
	"google.golang.org/genai"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// Config sets up a [Model]. The zero value reads the environment.
type Config struct {
	// APIKey is GOOGLE_API_KEY or GEMINI_API_KEY by default.
	APIKey string
	// Vertex uses Vertex AI, as does GOOGLE_GENAI_USE_VERTEXAI=true. With a
	// Project it signs in with Credentials, and otherwise with the API key.
	Vertex bool
	// Project is GOOGLE_CLOUD_PROJECT by default.
	Project string
	// Location is GOOGLE_CLOUD_LOCATION by default, or else "global".
	Location string
	// Credentials are Google's application default credentials by default.
	Credentials *auth.Credentials
	// BaseURL is GOOGLE_GEMINI_BASE_URL or GOOGLE_VERTEX_BASE_URL by default.
	BaseURL string
	// MaxTokens caps a reply. The default is the model's.
	MaxTokens int
	// Effort is the thinking level of Gemini 3 and later: minimal, low, medium,
	// high or xhigh. Not every model takes each. The default is the model's.
	Effort string
}

// Model is an [agent.Model] and an [agent.CodeRunner]. It is safe for concurrent use.
type Model struct {
	name      string
	maxTokens int32
	thinking  genai.ThinkingLevel
	provider  service.Service
	models    *genai.Models
}

// New returns the named model.
func New(ctx context.Context, name string, config Config) (*Model, error) {
	provider := service.Service{Name: "gemini", Key: "GEMINI_API_KEY", URL: "GOOGLE_GEMINI_BASE_URL"}
	key := strings.TrimSpace(cmp.Or(config.APIKey, os.Getenv("GOOGLE_API_KEY"), os.Getenv(provider.Key)))
	if os.Getenv("GOOGLE_API_KEY") != "" {
		provider.Key = "GOOGLE_API_KEY"
	}
	settings := &genai.ClientConfig{Backend: genai.BackendGeminiAPI, APIKey: key}
	// The SDK's own messages for missing settings quote all the others, the key included.
	if config.Vertex || isSet("GOOGLE_GENAI_USE_VERTEXAI") || isSet("GOOGLE_GENAI_USE_ENTERPRISE") {
		provider = service.Service{Name: "vertex", Key: "your Google Cloud credentials and GOOGLE_CLOUD_PROJECT", URL: "GOOGLE_VERTEX_BASE_URL"}
		settings.Backend = genai.BackendVertexAI
		if settings.Project = cmp.Or(config.Project, os.Getenv("GOOGLE_CLOUD_PROJECT")); settings.Project != "" {
			settings.APIKey = ""
			settings.Location = cmp.Or(config.Location, os.Getenv("GOOGLE_CLOUD_LOCATION"), os.Getenv("GOOGLE_CLOUD_REGION"), "global")
		} else if key == "" {
			return nil, errors.New("vertex: there is no project: set GOOGLE_CLOUD_PROJECT, or GOOGLE_API_KEY for express mode")
		}
	} else if key == "" {
		return nil, errors.New("gemini: there is no API key: set GEMINI_API_KEY, or use Vertex AI with GOOGLE_GENAI_USE_VERTEXAI=true and GOOGLE_CLOUD_PROJECT")
	} else if os.Getenv("GOOGLE_GENAI_API_VERSION") == "" {
		settings.HTTPOptions.APIVersion = "v1beta" // v1 lacks the -latest aliases and many previews
	}
	settings.HTTPOptions.BaseURL = cmp.Or(config.BaseURL, os.Getenv(provider.URL))
	if err := cmp.Or(provider.CheckURL(settings.HTTPOptions.BaseURL), provider.CheckEffort(config.Effort, "minimal", "low", "medium", "high", "xhigh")); err != nil {
		return nil, err
	}
	if settings.Project != "" {
		var err error
		if settings.Credentials, err = findCredentials(config.Credentials); err != nil {
			return nil, err
		}
	}
	client, err := genai.NewClient(ctx, settings)
	if err != nil {
		cause, _, _ := strings.Cut(err.Error(), "ClientConfig:")
		return nil, fmt.Errorf("%s: %s; check %s", provider.Name, cause, provider.Key)
	}
	service.Bound(settings.HTTPClient) // the SDK's own, which signs requests
	return &Model{name, int32(min(config.MaxTokens, math.MaxInt32)), genai.ThinkingLevel(strings.ToUpper(config.Effort)), provider, client.Models}, nil
}

func isSet(variable string) bool {
	value := strings.ToLower(os.Getenv(variable))
	return value == "1" || value == "true"
}

func (m *Model) origin() string { return m.provider.Name + ":" + m.name }

// CanRunCode implements [agent.CodeRunner]. It goes by the name, and leaves a tuned model's endpoint to the service.
func (m *Model) CanRunCode() error {
	name := path.Base(m.name)
	lacks := !strings.HasPrefix(name, "gemini-") || strings.HasPrefix(name, "gemini-1.") || name == "gemini-pro"
	for _, kind := range []string{"2.0-flash-lite", "-image", "-tts", "embedding"} {
		lacks = lacks || strings.Contains(name, kind)
	}
	if lacks && !strings.Contains(m.name, "endpoints/") {
		return fmt.Errorf("%.80q has no code execution of its own, which the builtin protocol needs: choose a text model of Gemini 2 or later, or use the tools or fences protocol", m.name)
	}
	return nil
}

// Generate implements [agent.Model].
func (m *Model) Generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	return m.provider.Generate(ctx, request, stream, m.generate)
}

func (m *Model) generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	builder := replyBuilder{stream: stream}
	builder.Message = agent.Message{Role: agent.RoleModel, Origin: m.origin()}
	for chunk, err := range m.models.GenerateContentStream(ctx, m.name, m.contents(request.History), m.settings(request)) {
		if err != nil {
			return agent.Reply{}, m.explain(err)
		}
		builder.add(chunk)
	}
	if !builder.finished {
		return agent.Reply{}, service.Unfinished()
	}
	return builder.build(), nil
}

func (m *Model) explain(err error) error {
	refusal, ok := errors.AsType[genai.APIError](err)
	if !ok {
		return m.provider.Failed(err)
	}
	// Only the details tell a day's quota from a minute's: both come with a wait of seconds.
	err = m.provider.Refused(service.Refusal{Status: refusal.Code, Message: refusal.Message, Code: fmt.Sprint(refusal.Details)})
	for _, detail := range refusal.Details {
		if detail["reason"] == "API_KEY_INVALID" {
			return fmt.Errorf("%w: check %s", err, m.provider.Key)
		}
		delay, _ := detail["retryDelay"].(string)
		if busy, ok := errors.AsType[*agent.BusyError](err); ok && delay != "" {
			busy.RetryAfter, _ = time.ParseDuration(delay)
		}
	}
	return err
}
