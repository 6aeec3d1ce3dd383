// Package service holds what the providers share: a bounded HTTP client, and
// errors that name their fix.
package service

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/clip"
	"github.com/cellar/cellar/internal/terminal"
)

const (
	maxResponse = 128 << 20
	maxMessage  = 1000
	// A shorter key is a placeholder, such as "ollama", and may be a word of the message.
	shortestSecret = 8
)

// overflows holds the words in which servers say that a request is more than the model can read.
var overflows = []string{
	"maximum context length", "exceeds the context window", // OpenAI, vLLM
	"prompt is too long", "exceed context limit", // Anthropic
	"exceeds the maximum number of tokens", // Gemini
	"exceeds the available context size",   // llama.cpp
}

// Service is a provider, as a user sets it up.
type Service struct {
	Name string
	// Key and URL name the variables that hold the credential and the address.
	Key, URL string
	// Secret is the credential, which no error may show.
	Secret string
}

// failure has a message that is fit to print, and a cause that may not be.
type failure struct {
	message string
	cause   error
}

func (f failure) Error() string { return f.message }
func (f failure) Unwrap() error { return f.cause }

// Errorf makes an error of a server's or an SDK's words: one short line, without the credential.
func (s Service) Errorf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	message := strings.ToValidUTF8(err.Error(), "?")
	if len(s.Secret) >= shortestSecret {
		message = strings.ReplaceAll(message, s.Secret, "[key]")
	}
	message, _ = clip.Middle(message, maxMessage)
	return failure{s.Name + ": " + terminal.Line(strings.Join(strings.Fields(message), " ")), errors.Unwrap(err)}
}

// CheckURL refuses a base URL that is set and cannot work.
func (s Service) CheckURL(base string) error {
	if parsed, err := url.Parse(base); base != "" && (err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https") {
		return fmt.Errorf("%s: the base URL is malformed: set %s to one that starts with http:// or https://", s.Name, s.URL)
	}
	return nil
}

// Refused explains an error response. The header may be nil.
func (s Service) Refused(status int, message string, header http.Header) error {
	err := s.Errorf("%s (HTTP %d)", cmp.Or(strings.TrimSpace(message), http.StatusText(status)), status)
	message = strings.ToLower(message)
	switch {
	case status == http.StatusRequestEntityTooLarge, slices.ContainsFunc(overflows, func(words string) bool { return strings.Contains(message, words) }):
		return failure{err.Error(), agent.ErrTooLong}
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: check %s", err, s.Key)
	case status == http.StatusNotFound, status/100 == 3:
		return fmt.Errorf("%w: check the model's name, and %s if it is set", err, s.URL)
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, status >= 500 && status != http.StatusNotImplemented:
		return &agent.BusyError{Err: err, RetryAfter: retryAfter(header)}
	}
	return err
}

func retryAfter(header http.Header) time.Duration {
	if ms, err := strconv.ParseFloat(header.Get("Retry-After-Ms"), 64); err == nil && ms > 0 {
		return time.Duration(min(ms, 1e12) * float64(time.Millisecond))
	}
	if seconds, err := strconv.ParseFloat(header.Get("Retry-After"), 64); err == nil && seconds >= 0 {
		return max(time.Duration(min(seconds, 1e9)*float64(time.Second)), time.Millisecond)
	}
	if date, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return time.Until(date)
	}
	return 0
}

// Failed explains an error that came with no response, or in the middle of one.
func (s Service) Failed(err error) error {
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		return fmt.Errorf("%s: cannot connect: %w; check the network, and %s if it is set", s.Name, dial, s.URL)
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return s.Unfinished()
	}
	if request, ok := errors.AsType[*url.Error](err); ok { // a gateway's URL may hold its key
		err = request.Err
	}
	return s.Errorf("%w", err)
}

// Unfinished is the error for a stream that ends with no reason. Its reply may hold half a program.
func (s Service) Unfinished() error {
	return &agent.BusyError{Err: fmt.Errorf("%s: the connection ended before the reply did, and nothing of it was run", s.Name)}
}

// Bound limits a client's responses to 128 MiB, and stops it from taking a key along a redirect.
func Bound(client *http.Client) *http.Client {
	client.Transport = boundedTransport{cmp.Or(client.Transport, http.DefaultTransport)}
	client.CheckRedirect = func(*http.Request, []*http.Request) error {
		return errors.New("the server redirects, which is not followed: give its final address")
	}
	return client
}

type boundedTransport struct{ next http.RoundTripper }

func (t boundedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil {
		response.Body = http.MaxBytesReader(nil, response.Body, maxResponse)
	}
	return response, err
}
