// Package service holds what the providers share: a bounded HTTP client, errors
// that name their fix, and the removal of credentials from what a server says.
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
)

// overflows holds the words in which servers say that a request is more than the model can read.
var overflows = []string{
	"maximum context length", "exceeds the context window", "context_length_exceeded", // OpenAI, vLLM
	"longer than the maximum model length",       // vLLM
	"prompt is too long", "exceed context limit", // Anthropic
	"exceeds the maximum number of tokens", "but model only supports up to", "payload size exceeds the limit", // Gemini
	"exceeds the available context size", // llama.cpp
}

// Service is a provider, as a user sets it up.
type Service struct {
	Name string
	// Key and URL name the variables that hold the credential and the address.
	Key, URL string
}

// CheckURL refuses a base URL that is set and cannot work.
func (s Service) CheckURL(base string) error {
	if parsed, err := url.Parse(base); base != "" && (err != nil || parsed.Host == "" || parsed.Scheme != "http" && parsed.Scheme != "https") {
		return fmt.Errorf("%s: the base URL is malformed: set %s to one that starts with http:// or https://", s.Name, s.URL)
	}
	return nil
}

// Refusal is a server's error response.
type Refusal struct {
	Status  int
	Message string
	// Code is the server's name for the error, if it gives one.
	Code string
	// Header may be nil.
	Header http.Header
}

// Refused explains an error response.
func (s Service) Refused(refusal Refusal) error {
	status := refusal.Status
	err := fmt.Errorf("%s (HTTP %d)", cmp.Or(strings.TrimSpace(refusal.Message), http.StatusText(status)), status)
	said := strings.ToLower(refusal.Message + " " + refusal.Code)
	switch {
	case status == http.StatusRequestEntityTooLarge, slices.ContainsFunc(overflows, func(words string) bool { return strings.Contains(said, words) }),
		status == http.StatusTooManyRequests && strings.HasPrefix(said, "request too large"): // for a whole minute's allowance
		return failure{err.Error(), agent.ErrTooLong}
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: check %s", err, s.Key)
	case status == http.StatusNotFound, status/100 == 3:
		return fmt.Errorf("%w: check the model's name, and %s if it is set", err, s.URL)
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, status >= 500 && status != http.StatusNotImplemented:
		return &agent.BusyError{Err: err, RetryAfter: retryAfter(refusal.Header)}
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
		return fmt.Errorf("cannot connect: %w; check the network, and %s if it is set", dial, s.URL)
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errors.New("the reply is over 128 MiB: set a limit on its tokens")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) {
		return Unfinished()
	}
	if request, ok := errors.AsType[*url.Error](err); ok { // a gateway's URL may hold its key
		err = request.Err
	}
	if errors.Is(err, errNoStream) {
		return fmt.Errorf("%w: check %s, and any proxy", err, s.URL)
	}
	return err
}

// Unfinished is the error for a stream that ends with no reason. Its reply may hold half a program.
func Unfinished() error {
	return &agent.BusyError{Err: errors.New("the connection ended before the reply did, and nothing of it was run")}
}
