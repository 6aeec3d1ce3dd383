package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Model is a language model. The packages below this one have the providers.
type Model interface {
	// Generate asks for one reply. It passes text to stream in pieces as they
	// come, and so too the code, results and images of code that the provider
	// runs. It does not retry: it returns a [BusyError] or [ErrTooLong], and the agent does.
	Generate(ctx context.Context, request Request, stream func(Part)) (Reply, error)
}

// CodeRunner is a [Model] whose provider may be able to run code itself, for [ProtocolBuiltin].
type CodeRunner interface {
	// CanRunCode returns why the model cannot, or nil.
	CanRunCode() error
}

// Request asks a [Model] for a reply.
type Request struct {
	Instruction string
	// History ends with a user's message.
	History []Message
	Tools   []Tool
	// RunCode switches on the provider's own code execution.
	RunCode bool
}

// Reply is a [Model]'s answer to a [Request].
type Reply struct {
	Message Message
	Finish  Finish
	// Detail is the provider's own word on a Finish other than FinishComplete.
	Detail string
	Usage  Usage
}

// Finish says why a reply ended.
type Finish string

// The ways in which a reply ends.
const (
	FinishComplete  Finish = ""
	FinishCutOff    Finish = "cut_off"   // by a limit on tokens
	FinishBlocked   Finish = "blocked"   // by a filter or a refusal
	FinishMalformed Finish = "malformed" // the provider could not read the model's tool call
)

// Usage counts tokens, cached and thinking ones included.
type Usage struct {
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
}

// ErrTooLong is in a [Model]'s error when the request is more than it can read.
// The agent then leaves out the oldest messages, and asks again.
var ErrTooLong = errors.New("the request is too long for the model")

// BusyError is a provider's failure that may pass, such as a rate limit.
type BusyError struct {
	Err error
	// RetryAfter is the wait that the provider asked for, or 0.
	RetryAfter time.Duration
}

func (e *BusyError) Error() string { return e.Err.Error() }
func (e *BusyError) Unwrap() error { return e.Err }

const (
	maxAttempts  = 5
	firstBackoff = time.Second
	maxRetryWait = 90 * time.Second
	replyTimeout = 30 * time.Minute
)

var errReplyTimeout = fmt.Errorf("the model did not finish its reply within %v: try again, or ask for less", replyTimeout)

// generate gets the model's next reply, to as much of the history as it can read.
func (r *run) generate(ctx context.Context, request Request, stream func(Part)) (Reply, error) {
	for skipped := r.conversation.Skipped; ; {
		history, started := recent{r.conversation.History, r.Fences}, false
		request.History = history.from(skipped)
		reply, err := r.generatePatiently(ctx, request, func(part Part) {
			started = true
			stream(part)
		})
		if err == nil && skipped != r.conversation.Skipped {
			r.conversation.Skipped = skipped
			r.notify("the conversation is too long for the model, which no longer gets its first %d messages", skipped)
		}
		if started || !errors.Is(err, ErrTooLong) {
			return reply, err
		}
		var shorter bool
		if skipped, shorter = history.halve(skipped); shorter {
			continue
		}
		if !r.partFromUnanswered() {
			return Reply{}, fmt.Errorf("%w: the last question and results are too long by themselves; ask again with less, attach long text as a file, or use a model that reads more", err)
		}
		skipped = len(r.conversation.History) - 1
	}
}

// generatePatiently waits out a busy provider.
func (r *run) generatePatiently(ctx context.Context, request Request, stream func(Part)) (Reply, error) {
	for attempt := 1; ; attempt++ {
		started := false
		limited, cancel := context.WithTimeoutCause(ctx, replyTimeout, errReplyTimeout)
		reply, err := r.Model.Generate(limited, request, func(part Part) {
			started = true
			stream(part)
		})
		stopped := context.Cause(limited)
		cancel()
		r.answer.Usage.InputTokens += reply.Usage.InputTokens
		r.answer.Usage.OutputTokens += reply.Usage.OutputTokens

		busy, isBusy := errors.AsType[*BusyError](err)
		switch {
		case err != nil && stopped != nil:
			return Reply{}, stopped
		case !isBusy, started: // what has been shown cannot be taken back
			return reply, err
		case attempt == maxAttempts:
			return Reply{}, fmt.Errorf("%w (tried %d times: try again later)", err, attempt)
		case busy.RetryAfter > maxRetryWait:
			return Reply{}, fmt.Errorf("%w (try again in %v)", err, busy.RetryAfter.Round(time.Second))
		}
		wait := busy.RetryAfter
		if wait <= 0 {
			wait = firstBackoff<<(attempt-1) + rand.N(firstBackoff/2)
		}
		r.notify("%v; trying again in %v", err, wait.Round(100*time.Millisecond))
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return Reply{}, ctx.Err()
		}
	}
}
