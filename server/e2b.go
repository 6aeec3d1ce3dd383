package server

import (
	"errors"
	"io"
	"time"

	"github.com/cellar/cellar/server/internal/e2b"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// typingPatience is how long a client may take over one piece of a command's streamed input.
const typingPatience = time.Hour

// e2bRoutes is E2B's protocol, which has its own tokens and forms of error.
func (s *Server) e2bRoutes() (routes []*route) {
	for _, adapted := range s.e2b.Routes() {
		routes = append(routes, &route{path: adapted.Pattern, public: true, finishing: true, endless: adapted.Lingers, handle: func(x *exchange) error {
			if s.draining.Load() && !adapted.Finishing {
				return x.refuseE2B(errShuttingDown)
			}
			x.urgent = adapted.Finishing && !adapted.Lingers
			if adapted.Streams {
				x.writer.patience = min(x.writer.patience, streamPatience)
			}
			if adapted.Lingers {
				x.body.patience = typingPatience
			}
			request := x.request.WithContext(x.ctx)
			request.Body = &x.body
			return x.refuseE2B(adapted.Serve(&x.writer, request, x.holdFor))
		}})
	}
	return routes
}

// holdFor is an [e2b.Hold]. Of a stream of messages, the largest counts.
func (x *exchange) holdFor(tenant *tenancy.Tenant, body io.Reader) io.Reader {
	_ = x.enter(x.server.accounts[tenant]) // a refusal comes from the first read
	return &heldBody{Reader: body, x: x}
}

// refuseE2B answers with err, if there is one and the answer has not begun.
func (x *exchange) refuseE2B(err error) error {
	if err == nil || x.writer.status != 0 {
		return err
	}
	header := x.writer.Header()
	header.Del("Content-Disposition")
	if x.request.ContentLength != 0 && !errors.Is(x.body.err, io.EOF) {
		header.Set("Connection", "close") // or net/http would wait for the body before it answers
	}
	e2b.Refuse(&x.writer, x.request, x.problem(err))
	return nil
}

// refuseGuarded returns what is left to answer of the guard's refusal. E2B's SDKs cannot read a problem document.
func (x *exchange) refuseGuarded(err error) error {
	if e2b.Sent(x.request) {
		return x.refuseE2B(err)
	}
	return err
}
