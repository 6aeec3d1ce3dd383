// Package anthropic is the provider for Anthropic's Claude models.
package anthropic

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"regexp"
	"strings"

	sdk "github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/agent/internal/service"
)

// defaultMaxTokens has room for thinking, which counts against it. Every model since Claude 4.5 can write as much.
const defaultMaxTokens = 64000

// olderModels write less, or refuse a request whose limit does not fit in the context beside it.
var olderModels = regexp.MustCompile(`claude-(3|4-|(opus|sonnet)-4($|@|-[012]))`)

const olderMaxTokens = 16384

// Config sets up a [Model]. The zero value reads the environment.
type Config struct {
	// APIKey is ANTHROPIC_API_KEY by default; failing that, ANTHROPIC_AUTH_TOKEN is used.
	APIKey string
	// BaseURL is ANTHROPIC_BASE_URL by default.
	BaseURL string
	// MaxTokens caps a reply, with its thinking: 64,000, or 16,384 before Claude 4.5.
	MaxTokens int
	// Effort says how much the model thinks and writes: low, medium, high, xhigh
	// or max. Not every model takes each. The default is the model's.
	Effort string
}

// Model is an [agent.Model]. It is safe for concurrent use.
type Model struct {
	name      string
	maxTokens int64
	effort    sdk.OutputConfigEffort
	provider  service.Service
	messages  sdk.MessageService
}

// New returns the named model. It makes no request.
func New(name string, config Config) (*Model, error) {
	provider := service.Service{Name: "anthropic", Key: "ANTHROPIC_API_KEY", URL: "ANTHROPIC_BASE_URL"}
	base := cmp.Or(config.BaseURL, os.Getenv(provider.URL))
	if err := cmp.Or(provider.CheckURL(base), provider.CheckEffort(config.Effort, "low", "medium", "high", "xhigh", "max")); err != nil {
		return nil, err
	}
	options := []option.RequestOption{option.WithMaxRetries(0), option.WithHTTPClient(service.Bound(&http.Client{}))}
	if base != "" {
		options = append(options, option.WithBaseURL(base))
	}
	if key := strings.TrimSpace(cmp.Or(config.APIKey, os.Getenv(provider.Key))); key != "" {
		options = append(options, option.WithAPIKey(key))
	} else if token := strings.TrimSpace(os.Getenv("ANTHROPIC_AUTH_TOKEN")); token != "" {
		provider.Key, options = "ANTHROPIC_AUTH_TOKEN", append(options, option.WithAuthToken(token))
	} else {
		return nil, errors.New("anthropic: there is no API key: set ANTHROPIC_API_KEY")
	}
	if olderModels.MatchString(name) {
		config.MaxTokens = cmp.Or(config.MaxTokens, olderMaxTokens)
	}
	return &Model{name, int64(cmp.Or(config.MaxTokens, defaultMaxTokens)), sdk.OutputConfigEffort(config.Effort), provider, sdk.NewClient(options...).Messages}, nil
}

func (m *Model) origin() string { return "anthropic:" + m.name }

// Generate implements [agent.Model].
func (m *Model) Generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	return m.provider.Generate(ctx, request, stream, m.generate)
}

func (m *Model) generate(ctx context.Context, request agent.Request, stream func(agent.Part)) (agent.Reply, error) {
	params, prefix, err := m.params(request)
	if err != nil {
		return agent.Reply{}, err
	}
	events := m.messages.NewStreaming(ctx, params)
	defer func() { _ = events.Close() }()
	var message sdk.Message
	for events.Next() {
		event := events.Current()
		if err := message.Accumulate(event); err != nil {
			return agent.Reply{}, m.provider.Failed(err)
		}
		if event.Type == "content_block_delta" && event.Delta.Text != "" {
			stream(agent.Part{Text: event.Delta.Text})
		}
	}
	if err := events.Err(); err != nil {
		return agent.Reply{}, m.explain(err)
	}
	if message.StopReason == "" {
		return agent.Reply{}, service.Unfinished()
	}
	return m.reply(message, prefix), nil
}

func (m *Model) reply(message sdk.Message, prefix string) agent.Reply {
	usage := message.Usage
	reply := agent.Reply{
		Message: agent.Message{Role: agent.RoleModel, Origin: m.origin()},
		Usage:   agent.Usage{InputTokens: usage.InputTokens + usage.CacheReadInputTokens + usage.CacheCreationInputTokens, OutputTokens: usage.OutputTokens},
	}
	for _, block := range message.Content {
		var part agent.Part
		switch {
		case block.Type == "text":
			part.Text = block.Text
		case block.Type == "tool_use":
			part.ToolCall = &agent.ToolCall{ID: block.ID, Name: block.Name, Arguments: string(block.Input)}
		case block.Type == "thinking" && block.Signature != "", block.Type == "redacted_thinking":
			part.Native, _ = json.Marshal(thought{Thinking: block.Thinking, Signature: block.Signature, Redacted: block.Data, Prefix: prefix})
		default:
			continue
		}
		reply.Message.Parts = append(reply.Message.Parts, part)
	}
	switch message.StopReason {
	case sdk.StopReasonEndTurn, sdk.StopReasonToolUse, sdk.StopReasonStopSequence:
	case sdk.StopReasonRefusal:
		reply.Finish, reply.Detail = agent.FinishBlocked, string(message.StopReason)
	default:
		reply.Finish, reply.Detail = agent.FinishCutOff, string(message.StopReason)
	}
	return reply
}

func (m *Model) explain(err error) error {
	refusal, ok := errors.AsType[*sdk.Error](err)
	if !ok {
		return m.provider.Failed(err)
	}
	status, header := refusal.StatusCode, http.Header(nil)
	if refusal.Response != nil {
		header = refusal.Response.Header
	}
	if status == http.StatusOK { // an error event within the stream
		statuses := map[string]int{"overloaded_error": 529, "api_error": 500, "timeout_error": 504, "rate_limit_error": 429}
		status = cmp.Or(statuses[string(refusal.Type())], http.StatusBadRequest)
	}
	code := string(refusal.Type()) + " " + refusal.Details.ErrorCode
	return m.provider.Refused(service.Refusal{Status: status, Message: cmp.Or(refusal.Message, refusal.RawJSON()), Code: code, Header: header})
}
