package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

// client speaks plain HTTP to one server process, and never tries a call again.
type client struct {
	url, token string
	http       *http.Client
	// killed is set just before its server is, and excuses a broken connection.
	killed atomic.Bool
}

type object = map[string]any

// problem is an answer with an error status.
type problem struct {
	Status int
	Code   any // a word in Cellar's API, a number in E2B's
	Detail string
	body   string
}

func (p *problem) Error() string { return fmt.Sprintf("HTTP %d: %s", p.Status, p.body) }

type result struct {
	Status, State, Stdout, Text, Hint string
	Error                             struct{ Name, Message string }
}

// send returns a successful answer, whose body the caller closes. Headers come as names and values in turn.
func (c *client) send(ctx context.Context, method, path string, body io.Reader, headers ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := c.http.Do(request)
	if err != nil || response.StatusCode < 300 {
		return response, err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	refusal := &problem{Status: response.StatusCode, body: string(bytes.TrimSpace(text))}
	_ = json.Unmarshal(text, refusal) // without a code, no check accepts it
	return nil, refusal
}

func encode(value any) io.Reader {
	if value == nil {
		return nil
	}
	text, _ := json.Marshal(value) // only maps of plain values come here
	return bytes.NewReader(text)
}

// call sends JSON. The reply is decoded into reply, or copied if that is a writer.
func (c *client) call(ctx context.Context, method, path string, body, reply any, headers ...string) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := c.send(ctx, method, path, encode(body), headers...)
	if err != nil {
		return err
	}
	return receive(response, reply)
}

func receive(response *http.Response, reply any) (err error) {
	defer func() { _ = response.Body.Close() }()
	if writer, ok := reply.(io.Writer); ok {
		_, err = io.Copy(writer, response.Body)
	} else if reply != nil {
		err = json.NewDecoder(response.Body).Decode(reply)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, response.Body)
	}
	return err
}

type sandbox struct {
	client     *client
	ID         string
	Unenforced []string
}

func (c *client) create(ctx context.Context, options object) (*sandbox, error) {
	made := &sandbox{client: c}
	return made, c.call(ctx, "POST", "/v1/sandboxes", options, made)
}

func (s *sandbox) path(rest string) string { return "/v1/sandboxes/" + s.ID + rest }

func (s *sandbox) call(ctx context.Context, method, rest string, body, reply any) error {
	return s.client.call(ctx, method, s.path(rest), body, reply)
}

func (s *sandbox) close(ctx context.Context) error { return s.call(ctx, "DELETE", "", nil, nil) }

func (s *sandbox) run(ctx context.Context, code string) (got result, err error) {
	err = s.call(ctx, "POST", "/run", object{"code": code}, &got)
	return got, err
}

// expect runs a cell, whose value must be want.
func (s *sandbox) expect(ctx context.Context, code string, want any) error {
	got, err := s.run(ctx, code)
	if err == nil && (got.Status != "ok" || got.Text != fmt.Sprint(want)) {
		err = fmt.Errorf("got %+v, want %v from %q", got, want, code)
	}
	return err
}

// cycle makes a sandbox, runs a cell in it and closes it.
func (c *client) cycle(ctx context.Context) error {
	made, err := c.create(ctx, object{})
	if err != nil {
		return err
	}
	if err := made.expect(ctx, "6 * 7", 42); err != nil {
		_ = made.close(ctx)
		return err
	}
	return made.close(ctx)
}
