package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/cellar/cellar/agent/internal/service"
)

// refusal is an error that the server sent, before or within its stream.
type refusal struct{ service.Refusal }

func (r refusal) Error() string { return r.Message }

// refusalIn returns the zero value for any other error, or none.
func refusalIn(err error) refusal {
	refused, _ := errors.AsType[refusal](err)
	return refused
}

func (m *Model) explain(err error) error {
	if refused := refusalIn(err); refused.Status != 0 {
		return m.provider.Refused(refused.Refusal)
	}
	return err
}

// streamError reads the error that ended an SDK's stream.
func (m *Model) streamError(err error) error {
	if inStream, ok := errors.AsType[*ssestream.StreamError](err); ok {
		return readRefusal(inStream.Event.Data, 0, nil)
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused
	}
	return m.provider.Failed(err)
}

// readRefusals comes before the SDK, which loses the status of an error that lacks OpenAI's own shape.
func readRefusals(request *http.Request, next option.MiddlewareNext) (*http.Response, error) {
	response, err := next(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(response.Body)
	return nil, readRefusal(body, response.StatusCode, response.Header)
}

// readRefusal reads an error's body, whose shape differs from server to server. Within a stream, status is 0.
func readRefusal(body []byte, status int, header http.Header) refusal {
	var fields map[string]any
	_ = json.Unmarshal(bytes.Trim(body, "[] \r\n"), &fields) // Gemini's comes in a list
	if inner, ok := fields["error"].(map[string]any); ok {
		fields = inner
	}
	text := func(name string) string {
		if fields[name] == nil {
			return ""
		}
		return fmt.Sprint(fields[name])
	}
	code := text("code") + " " + text("type") + " " + text("details")
	if status == 0 {
		status, _ = strconv.Atoi(text("code"))
	}
	switch {
	case status >= 300 && status < 600:
	case strings.Contains(code, "rate_limit"):
		status = http.StatusTooManyRequests
	case strings.Contains(code, "invalid_"), strings.Contains(code, "policy"), strings.Contains(code, "image"):
		status = http.StatusBadRequest
	default:
		status = http.StatusInternalServerError
	}
	return refusal{service.Refusal{Status: status, Message: cmp.Or(text("error"), text("message"), string(body)), Code: code, Header: header}}
}
