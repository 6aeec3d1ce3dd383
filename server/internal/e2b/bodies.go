package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

func (c *call) codeBody() int64 { return web.CodeBody(c.sandbox.Info().Limits) }

// decode reads the body as JSON. An empty one leaves the values as they are.
func (c *call) decode(limit int64, values ...any) error {
	body, err := c.ReadJSON(limit)
	if err != nil {
		return err
	}
	for _, value := range values {
		if err := parse(body, value); err != nil {
			return err
		}
	}
	return nil
}

func parse(text []byte, value any) error {
	if !utf8.Valid(text) {
		return api.Invalid.Errorf("the request is not valid UTF-8: send JSON in that encoding")
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil
	}
	err := json.Unmarshal(text, value)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return api.Invalid.Errorf("the field %.80q cannot take a JSON %.40s: give the type that E2B documents", mismatch.Field, mismatch.Value)
	}
	if err != nil {
		return api.Invalid.Errorf("the request cannot be read as a JSON object: %.200v", err)
	}
	return nil
}

// parseFrame is parse for a message of a stream.
func (c *call) parseFrame(message []byte, value any) error {
	if err := c.AdmitJSON(message, web.AllLevels); err != nil {
		return err
	}
	return parse(message, value)
}

// reply differs from Reply in that no newline follows the JSON.
func (c *call) reply(status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if c.Request.Method != http.MethodGet && status == http.StatusOK && len(body) > web.FreeBody { // envd lists folders by POST
		if err := c.HoldAnswer(len(body)); err != nil {
			return err
		}
	}
	return c.Send(status, "application/json", body)
}
