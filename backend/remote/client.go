package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/api"
)

const (
	// maxAnswer bounds a JSON answer or an event. The highest limits on a result stay below it.
	maxAnswer  = 1 << 30
	maxProblem = 1 << 20
)

// client makes requests to one server.
type client struct {
	http          *http.Client
	base          string
	authorization string
	peek          bool // its reads of files do not count as use
}

func newClient(config Config) (*client, error) {
	address, err := url.Parse(config.URL)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" || address.User != nil || strings.ContainsAny(config.URL, "?#") {
		return nil, errors.New("the server's URL is missing or malformed: write it like http://127.0.0.1:8700")
	}
	token := strings.TrimSpace(config.Token)
	if token == "" {
		return nil, errors.New("there is no token: give the one that the server was started with, or printed")
	}
	transport := config.Transport
	if transport == nil {
		transport = &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
			TLSHandshakeTimeout: connectTimeout,
			MaxIdleConnsPerHost: 64,
			IdleConnTimeout:     time.Minute, // under the server's, so that it never closes one as we send
		}
	}
	// The API has no redirects, and following one could run code twice.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &client{&http.Client{Transport: transport, CheckRedirect: stay}, strings.TrimRight(config.URL, "/"), "Bearer " + token, false}, nil
}

// escape makes one segment of a path out of any text.
func escape(text string) string {
	if strings.Trim(text, ".") == "" {
		return strings.Repeat("%2E", len(text))
	}
	if start, found := strings.CutSuffix(text, "z"); found { // Cloud Run keeps some such paths for itself
		return url.PathEscape(start) + "%7A"
	}
	return url.PathEscape(text)
}

// send returns the response if it is a success. A body that is not an io.Reader is sent as JSON.
func (c *client) send(ctx context.Context, method, path string, body any, accept string) (*http.Response, error) {
	var content io.Reader
	raw, isRaw := body.(io.Reader)
	if isRaw {
		content = io.NopCloser(raw) // it stays the caller's to close
	} else if body != nil {
		encoded, err := json.Marshal(body)
		if err != nil {
			return nil, err
		}
		content = bytes.NewReader(encoded)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, content)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", c.authorization)
	if c.peek {
		request.Header.Set(api.PeekHeader, "true")
	}
	if accept != "" {
		request.Header.Set("Accept", accept)
	}
	if body != nil && !isRaw {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		if neverSent(err) {
			return nil, fmt.Errorf("cannot reach the server at %s (%w): check the URL, and that `cellar serve` is running", c.base, failure.Err)
		}
		return nil, fmt.Errorf("the request to the server at %s failed: %w", c.base, failure.Err)
	}
	if err != nil || response.StatusCode < http.StatusMultipleChoices {
		return response, err
	}
	return nil, c.refusal(response)
}

// refusal returns the error in an answer that is no success.
func (c *client) refusal(response *http.Response) error {
	defer finish(response)
	var problem api.Problem
	if json.NewDecoder(io.LimitReader(response.Body, maxProblem)).Decode(&problem) != nil || problem.Code == "" {
		if response.StatusCode == http.StatusRequestEntityTooLarge {
			return fmt.Errorf("a proxy before %s refused the request as too large: raise its limit; on Cloud Run, deploy with --use-http2", c.base)
		}
		return fmt.Errorf("%s answered %d, and not as a Cellar server does: check the URL, and any proxy before it", c.base, response.StatusCode)
	}
	return &problem
}

func neverSent(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && (failure.Op == "dial" || failure.Op == "proxyconnect")
}

// call is send for an answer that is JSON, or nothing.
func (c *client) call(ctx context.Context, method, path string, body, answer any) error {
	response, err := c.send(ctx, method, path, body, "")
	if err != nil {
		return err
	}
	defer finish(response)
	if answer == nil {
		return nil
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxAnswer)).Decode(answer); err != nil {
		return fmt.Errorf("the answer from %s cannot be read (%w): check that it is a Cellar server", c.base, err)
	}
	return nil
}

// finish reads to the end of a body, so that its connection can be used again.
func finish(response *http.Response) {
	_, _ = io.CopyN(io.Discard, response.Body, 64)
	_ = response.Body.Close()
}
