// Package cloudapi calls a cloud's JSON API, and repeats a request only where that is safe.
package cloudapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

const (
	maxAttempts    = 6
	firstDelay     = 250 * time.Millisecond
	longestDelay   = 10 * time.Second
	attemptTimeout = 2 * time.Minute
	slowTimeout    = 6 * time.Minute
	maxReplySize   = 160 << 20
)

// ErrUncertain marks a failure after which the service may have acted on the request.
var ErrUncertain = errors.New("the service may have acted on the request")

type uncertain struct{ error }

func (u uncertain) Unwrap() []error { return []error{u.error, ErrUncertain} }

// Uncertain adds [ErrUncertain] to err, and keeps its message.
func Uncertain(err error) error { return uncertain{err} }

// Refusal is a reply with a status other than 2xx.
type Refusal struct {
	Status int
	// Code is the service's own name for it, such as PERMISSION_DENIED.
	Code    string
	Message string
	// retryAfter is how long the service asked us to wait.
	retryAfter time.Duration
}

func (r *Refusal) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%d %s", r.Status, r.Code)) + ": " + r.Message
}

// Refused returns the refusal in err, or an empty one.
func Refused(err error) Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return *refusal
	}
	return Refusal{}
}

// Client calls one service.
type Client struct {
	// Origin comes from [ParseOrigin].
	Origin string
	// Authorize adds credentials to each attempt.
	Authorize func(context.Context, http.Header) error
}

// Request is one call.
type Request struct {
	Method, Path string
	Body         any
	// Repeatable says that doing it twice does no harm, so it is also retried after a 502, 503 or 504.
	// Any other request is retried only after a 429, which a service gives before it acts.
	Repeatable bool
	// Extended, if set, bounds an attempt that has begun, so that its reply outlasts the call's own context.
	Extended context.Context
	// Slow says that the answer comes only when code has run.
	Slow bool
}

// HTTP follows no redirect, which could take credentials or code elsewhere.
var HTTP = &http.Client{Timeout: attemptTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Do makes the request, and decodes the answer into reply unless that is nil.
func (c *Client) Do(ctx context.Context, request Request, reply any) error {
	var body []byte
	if request.Body != nil {
		var err error
		if body, err = json.Marshal(request.Body); err != nil {
			return err
		}
	}
	for attempt, delay := 1, firstDelay; ; attempt, delay = attempt+1, 2*delay {
		err := c.attempt(ctx, request, body, reply)
		refusal := Refused(err)
		again := refusal.Status == http.StatusTooManyRequests || request.Repeatable && errors.Is(err, ErrUncertain) && refusal.Status != http.StatusInternalServerError
		if !again || attempt == maxAttempts || Sleep(ctx, min(longestDelay, cmp.Or(refusal.retryAfter, delay+rand.N(delay/2)))) != nil {
			return err
		}
	}
}

func (c *Client) attempt(ctx context.Context, request Request, body []byte, reply any) error {
	header := http.Header{"Content-Type": {"application/json"}, "User-Agent": {"cellar"}}
	if err := c.Authorize(ctx, header); err != nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(cmp.Or(request.Extended, ctx), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { sent.Store(true) }})
	outgoing, err := http.NewRequestWithContext(ctx, request.Method, c.Origin+request.Path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	outgoing.Header = header
	client := *HTTP
	if request.Slow {
		client.Timeout = slowTimeout
	}
	response, err := client.Do(outgoing)
	if err != nil && sent.Load() {
		return Uncertain(err)
	} else if err != nil {
		return cmp.Or[error](ctx.Err(), &Unreachable{c.Origin, errors.Unwrap(err)})
	}
	defer func() { _ = response.Body.Close() }()
	content, err := io.ReadAll(io.LimitReader(response.Body, maxReplySize))
	if _, token, _ := strings.Cut(header.Get("Authorization"), " "); response.StatusCode >= 300 && token != "" {
		content = bytes.ReplaceAll(content, []byte(token), []byte("[token]")) // a gateway may quote it
	}
	switch {
	case response.StatusCode >= 500:
		return Uncertain(readRefusal(response, content))
	case response.StatusCode >= 300:
		return readRefusal(response, content)
	case err == nil && reply != nil:
		err = json.Unmarshal(content, reply)
	}
	if err != nil {
		return Uncertain(fmt.Errorf("the reply from %s cannot be read: %s", c.Origin, Printable(err.Error())))
	}
	return nil
}

// Unreachable is a failure to connect.
type Unreachable struct {
	origin string
	cause  error
}

func (u *Unreachable) Error() string { return fmt.Sprintf("cannot reach %s: %v", u.origin, u.cause) }

// readRefusal knows Google's form of error and Databricks'.
func readRefusal(response *http.Response, content []byte) *Refusal {
	var said struct {
		Code    any `json:"error_code"`
		Message string
		Error   struct{ Status, Message string }
	}
	_ = json.Unmarshal(content, &said) // a proxy answers in HTML
	code, _ := said.Code.(string)
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return &Refusal{
		Status: response.StatusCode, Code: Printable(cmp.Or(said.Error.Status, code)), retryAfter: time.Duration(seconds) * time.Second,
		Message: Printable(cmp.Or(said.Error.Message, said.Message, http.StatusText(response.StatusCode))),
	}
}

// Printable makes a service's words fit for one line of an error.
func Printable(text string) string {
	text, _ = clip.Middle(strings.ToValidUTF8(text, "?"), 600)
	return terminal.Line(strings.TrimSuffix(strings.Join(strings.Fields(text), " "), "."))
}

// Sleep waits, unless ctx ends first.
func Sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Outlast returns a context for [Request.Extended] that ends a grace after ctx does.
func Outlast(ctx context.Context, grace time.Duration) (extended context.Context, release func()) {
	extended, end := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(grace, func() { end(fmt.Errorf("no answer came within %v of the call being stopped", grace)) })
	})
	return extended, func() {
		stop()
		end(nil)
	}
}

// ParseOrigin returns the scheme and host of an address, which may lack the scheme.
// Credentials go there, so plain HTTP is only for loopback.
func ParseOrigin(address string) (string, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	parsed, err := url.Parse(address)
	if err == nil && parsed.Hostname() != "" && parsed.User == nil {
		ip, _ := netip.ParseAddr(parsed.Hostname())
		if parsed.Scheme == "https" || parsed.Scheme == "http" && (ip.IsLoopback() || parsed.Hostname() == "localhost") {
			return parsed.Scheme + "://" + parsed.Host, nil
		}
	}
	return "", fmt.Errorf("%w: give an https:// URL with no user or password", cellar.ErrInvalid)
}
