package service

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellar/cellar/agent"
)

// overflows holds the words in which servers say that a request is more than the model can read.
var overflows = []string{
	"maximum context length", "exceeds the context window", "context_length_exceeded", "tokens exceed the configured limit", // OpenAI, vLLM, Mistral
	"longer than the maximum model length",                            // vLLM
	"prompt is too long", "exceed context limit", "request_too_large", // Anthropic
	"exceeds the maximum number of tokens", "but model only supports up to", "payload size exceeds the limit", // Gemini
	"exceeds the available context size", "exceed_context_size_error", "larger than the max context size", // llama.cpp
	"longer than the context length", "exceeds the context length", "exceeded max context length", "prompt too long", // Ollama
	"reduce the length of the messages",                                               // Groq
	"input is too long", "too many input tokens", "too many tokens", "input too long", // Bedrock, Cohere
	"the model's context length", "exceeds the maximum allowed length", // SGLang
	"exceeds the maximum allowed input length", "maximum input length is", "maximum context limit", "maximum prompt length is", // hosts of open models, xAI
	"greater than the context length", "`inputs` tokens + `max_new_tokens` must be", // LM Studio, Text Generation Inference
}

// spentCredit and spentDay hold the codes and words for limits that come as status 429, but that no short wait lifts.
var (
	spentCredit = []string{
		"insufficient_quota", "credit_balance_exhausted", "spend_limit", "usage_limit", "billing_hard_limit", // OpenAI, Anthropic
		"credit balance is too low", "api usage limits", "billing_error", // Anthropic
		"credits are depleted", "spending cap", // Gemini
	}
	spentDay = []string{"per day", "per-day", "per_day", "perday", "daily"} // OpenAI, Groq, Bedrock, OpenRouter, Gemini
)

// Refusal is a server's error response.
type Refusal struct {
	Status  int
	Message string
	// Code holds the server's names for the error, if it gives any.
	Code string
	// Header may be nil.
	Header http.Header
}

// Refused explains an error response.
func (s Service) Refused(refusal Refusal) error {
	status := refusal.Status
	err := fmt.Errorf("%s (HTTP %d)", cmp.Or(strings.TrimSpace(refusal.Message), http.StatusText(status)), status)
	said := strings.ToLower(refusal.Message + " " + refusal.Code)
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(words string) bool { return strings.Contains(said, words) })
	}
	limited := status == http.StatusTooManyRequests
	switch {
	case status == http.StatusRequestEntityTooLarge, says(overflows...) && !limited && !says("please wait"), // Bedrock throttles in like words
		limited && strings.HasPrefix(said, "request too large"): // for a whole minute's allowance
		return failure{err.Error(), agent.ErrTooLong}
	case status == http.StatusPaymentRequired, says(spentCredit...):
		return fmt.Errorf("%w: the account's credit or spending limit is used up, so add credit or raise the limit", err)
	case limited && says(spentDay...):
		return fmt.Errorf("%w: the daily quota is used up, so go on when it renews, raise it, or use another model", err)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: check %s", err, s.Key)
	case status == http.StatusNotFound, status/100 == 3:
		return fmt.Errorf("%w: check the model's name, and %s if it is set", err, s.URL)
	case limited, status == http.StatusRequestTimeout, status >= 500 && status != http.StatusNotImplemented,
		says("tool_use_failed"): // Groq refuses its own model's malformed call, and the next may be sound
		return &agent.BusyError{Err: err, RetryAfter: retryAfter(refusal.Header)}
	case says("maximum allowed number of output tokens"):
		return fmt.Errorf("%w: set a lower limit on a reply's tokens", err)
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
