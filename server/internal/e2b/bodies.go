package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"unicode/utf8"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const smallBody = 8 << 20

func (c *call) query(name string) string { return c.request.URL.Query().Get(name) }

// codeBody is the limit on a body with code in it, which JSON's escapes may make six times as long.
func (c *call) codeBody() int64 { return 6*int64(c.sandbox.Info().Limits.Code) + 1<<20 }

func tooLarge(limit int64) error {
	return api.TooLarge.Errorf("the request is over the limit of %s for this call: send less, and write data to a file", bytesize.Format(limit))
}

// heldBody is the body, for reading one message of it into memory.
func (c *call) heldBody() io.Reader { return c.hold(c.tenant, c.request.Body) }

// decode reads the body as JSON. An empty one leaves the values as they are.
func (c *call) decode(limit int64, values ...any) error {
	if c.request.ContentLength > limit {
		return tooLarge(limit)
	}
	body, err := io.ReadAll(io.LimitReader(c.heldBody(), limit+1))
	if err != nil {
		return err
	}
	if int64(len(body)) > limit {
		return tooLarge(limit)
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

func (c *call) reply(status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.send(status, "application/json", body)
}

func (c *call) send(status int, mediaType string, body []byte) error {
	header := c.writer.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Length", strconv.Itoa(len(body)))
	c.writer.WriteHeader(status)
	_, err := c.writer.Write(body)
	return err
}

func (c *call) noContent() error {
	c.writer.WriteHeader(http.StatusNoContent)
	return nil
}
