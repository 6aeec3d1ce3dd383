package service

import (
	"context"
	"errors"
	"net"
	"net/http/httptrace"
	"strings"

	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
)

const maxMessage = 1000

// exchange is what the transport learns during one request.
type exchange struct {
	secrets secrets
	// broken is why the response could not be read to its end.
	broken error
}

type exchangeKey struct{}

// Generate makes one request by calling generate, whose client must be [Bound].
// No credential that was sent comes out of it, in the stream, the reply or the
// error, which is one short printable line.
func (s Service) Generate(ctx context.Context, request agent.Request, stream func(agent.Part),
	generate func(context.Context, agent.Request, func(agent.Part)) (agent.Reply, error),
) (agent.Reply, error) {
	e := &exchange{}
	// Only the wire shows them all: SDKs fetch tokens, and take headers from the environment.
	traced := httptrace.WithClientTrace(context.WithValue(ctx, exchangeKey{}, e), &httptrace.ClientTrace{WroteHeaderField: e.secrets.addField})
	held := ""
	pass := func(part agent.Part) {
		if stream != nil && (part.Text != "" || part.Code != nil || part.Result != nil || part.Image != nil) {
			stream(part)
		}
	}
	reply, err := generate(traced, request, func(part agent.Part) {
		if part.Text != "" {
			part.Text, held = e.secrets.holdBack(held + part.Text)
		} else {
			pass(agent.Part{Text: held})
			held = ""
			e.secrets.cleanPart(&part)
		}
		pass(part)
	})
	if err != nil && e.broken != nil {
		err = s.Failed(e.broken)
	}
	if err != nil {
		return agent.Reply{}, s.clean(err, &e.secrets)
	}
	pass(agent.Part{Text: held})
	reply.Detail = e.secrets.cleanMessage(reply.Detail)
	for i := range reply.Message.Parts {
		e.secrets.cleanPart(&reply.Message.Parts[i])
	}
	return reply, nil
}

// failure is an error that wraps only its kind: an SDK's own holds the request, and the server's words whole.
type failure struct {
	message string
	kind    error
}

func (f failure) Error() string { return f.message }
func (f failure) Unwrap() error { return f.kind }

func (s Service) clean(err error, secrets *secrets) error {
	message, _ := clip.Middle(strings.ToValidUTF8(secrets.cleanMessage(err.Error()), "?"), maxMessage)
	cleaned := failure{message: s.Name + ": " + terminal.Line(strings.Join(strings.Fields(message), " "))}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		cleaned.kind = network
	}
	for _, kind := range []error{agent.ErrTooLong, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, kind) {
			cleaned.kind = kind
		}
	}
	if busy, ok := errors.AsType[*agent.BusyError](err); ok {
		return &agent.BusyError{Err: cleaned, RetryAfter: busy.RetryAfter}
	}
	return cleaned
}
