package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"

	"go.opentelemetry.io/otel/propagation"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/server/internal/jsonstream"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// SmallBody is the limit on a body that holds neither code nor a file.
const SmallBody = 8 << 20

// CodeBody is the limit on a body with code in it, which JSON's escapes can make six times as long.
func CodeBody(limits cellar.Limits) int64 { return 6*int64(limits.Code) + 1<<20 }

// Exchange is one request and its answer.
type Exchange struct {
	Ctx  context.Context
	Site *Site
	// Tenant is nil until [Exchange.Enter].
	Tenant  *tenancy.Tenant
	Request *http.Request
	// Body is the request's body. Read it in place of Request.Body, which waits for a slow client forever.
	Body   *Body
	Writer *Writer

	route *Route
	held  holdings
}

// Begin returns the exchange for a request. The caller calls End.
func (s *Site) Begin(w http.ResponseWriter, r *http.Request, route *Route) *Exchange {
	control := http.NewResponseController(w)
	x := &Exchange{
		Ctx: r.Context(), Site: s, Request: r, route: route,
		Body:   &Body{source: r.Body, control: control, Timeout: s.PieceTimeout},
		Writer: &Writer{ResponseWriter: w, control: control, timeout: s.PieceTimeout},
	}
	if r.ContentLength == 0 {
		x.Body.err = io.EOF
	}
	if _, traced := r.Header["Traceparent"]; traced {
		x.Ctx = propagation.TraceContext{}.Extract(x.Ctx, propagation.HeaderCarrier(r.Header))
	}
	return x
}

// End gives back what the request held of its tenant's.
func (x *Exchange) End() {
	x.Writer.arm() // for what net/http has yet to send
	if x.Tenant != nil {
		x.Tenant.Requests.Add(-1)
		x.held.body.Release()
		x.held.result.Release()
	}
}

// Problem returns what the client is told about err, and logs what is the server's own fault.
func (x *Exchange) Problem(err error) *api.Problem {
	problem := api.ProblemOf(err)
	switch {
	case problem.Code == api.Cancelled && x.Site.Stopping.Err() != nil:
		return ErrShuttingDown
	case problem.Code == api.Internal:
		x.Site.Logger.LogAttrs(x.Ctx, slog.LevelError, "request failed", slog.String("route", x.Request.Pattern), slog.Any("error", err))
	}
	return problem
}

// Fail answers with err. The answer must not have begun.
func (x *Exchange) Fail(err error) {
	problem, header := x.Problem(err), x.Writer.Header()
	header.Del("Content-Disposition")
	if x.Request.ContentLength != 0 && !errors.Is(x.Body.err, io.EOF) {
		header.Set("Connection", "close") // or net/http would wait for the body before it answers
	}
	if x.route.Refuse != nil {
		x.route.Refuse(x, problem)
		return
	}
	switch problem.Code {
	case api.Unauthorized:
		header.Set("WWW-Authenticate", cmp.Or(header.Get("WWW-Authenticate"), `Bearer realm="cellar"`))
	case api.Full, api.ShuttingDown:
		header.Set("Retry-After", "1")
	}
	_ = x.sendJSON(problem.Status, api.ProblemType, problem)
}

// Reply answers with value as a line of JSON.
func (x *Exchange) Reply(status int, value any) error {
	return x.sendJSON(status, "application/json", value)
}

func (x *Exchange) sendJSON(status int, mediaType string, value any) error {
	var body bytes.Buffer
	if err := jsonstream.Write(&body, "", value, "\n"); err != nil {
		return err
	}
	return x.Send(status, mediaType, body.Bytes())
}

// Send answers with a whole body.
func (x *Exchange) Send(status int, mediaType string, body []byte) error {
	if x.Request.Method == http.MethodGet && status == http.StatusOK {
		if err := x.HoldAnswer(len(body)); err != nil {
			return err
		}
	}
	header := x.Writer.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Length", strconv.Itoa(len(body)))
	x.Writer.WriteHeader(status)
	_, err := x.Writer.Write(body)
	return err
}

// NoContent answers 204.
func (x *Exchange) NoContent() error {
	x.Writer.WriteHeader(http.StatusNoContent)
	return nil
}

// TooLarge refuses a body or a message.
func TooLarge(limit int64) error {
	return api.TooLarge.Errorf("the body is over the limit of %s for this route: send less, and upload data as a file", bytesize.Format(limit))
}

// ReadAll returns the whole body, if it is within limit.
func (x *Exchange) ReadAll(limit int64) ([]byte, error) {
	if x.Request.ContentLength <= limit {
		body, err := io.ReadAll(io.LimitReader(x.HeldBody(), limit+1))
		if err != nil || int64(len(body)) <= limit {
			return body, err
		}
	}
	return nil, TooLarge(limit)
}

// Sandbox returns the tenant's sandbox that the path names as {id}.
func (x *Exchange) Sandbox() (*cellar.Sandbox, error) {
	return x.Tenant.Manager.Get(x.Ctx, x.Request.PathValue("id"))
}

// Query returns a query parameter.
func (x *Exchange) Query(name string) string { return x.Request.URL.Query().Get(name) }

// Count returns a query parameter that is a whole number.
func (x *Exchange) Count(name string, fallback int) (int, error) {
	text := x.Query(name)
	if text == "" {
		return fallback, nil
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 {
		return 0, api.Invalid.Errorf("%s is %.40q: give a whole number, 0 or more", name, text)
	}
	return number, nil
}
