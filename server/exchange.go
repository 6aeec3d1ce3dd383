package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/propagation"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/allowance"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/server/internal/jsonstream"
)

// exchange is one request and its answer.
type exchange struct {
	ctx     context.Context
	server  *Server
	account *account // nil on a public route
	request *http.Request
	body    pacedBody
	writer  pacedWriter
	held    holdings
	urgent  bool // it helps work to end, so is served however busy its tenant is
}

// serve is the path of every request: authenticate, admit, handle, count.
func (s *Server) serve(w http.ResponseWriter, r *http.Request, route *route) {
	started := time.Now()
	control := http.NewResponseController(w)
	x := &exchange{
		server: s, request: r, urgent: route.finishing,
		body:   pacedBody{ReadCloser: r.Body, control: control, patience: s.patience},
		writer: pacedWriter{ResponseWriter: w, control: control, patience: s.patience},
	}
	x.held.result = &allowance.Share{}
	x.ctx = allowance.Context(r.Context(), x.held.result)
	defer x.leave()
	if r.ContentLength == 0 {
		x.body.err = io.EOF
	}
	if _, traced := r.Header["Traceparent"]; traced {
		x.ctx = propagation.TraceContext{}.Extract(x.ctx, propagation.HeaderCarrier(r.Header))
	}
	if s.config.History != nil {
		x.ctx = context.WithValue(x.ctx, originKey{}, originOf(r))
	}
	if !route.endless {
		s.working.Add(1)
		defer s.working.Add(-1)
	}
	err := x.admit(route)
	if err == nil {
		err = route.handle(x)
	}
	begun := x.writer.status != 0
	if err != nil && !begun {
		x.fail(err)
	}
	x.writer.arm()
	s.metrics.count(route.pattern(), x.writer.status, time.Since(started))
	if err != nil && begun {
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	}
}

func (x *exchange) admit(route *route) error {
	if !route.public {
		account, err := x.server.authenticate(x.request)
		if err == nil {
			err = x.enter(account)
		}
		if err != nil {
			return err
		}
	}
	if x.server.draining.Load() && !route.finishing {
		return errShuttingDown
	}
	return route.checkQuery(x.request.URL.RawQuery)
}

var errShuttingDown = api.ShuttingDown.Errorf("the server is shutting down: try again when it is back")

// problem returns what the client is told about err, and logs what is the server's own fault.
func (x *exchange) problem(err error) *api.Problem {
	problem := api.ProblemOf(err)
	switch {
	case problem.Code == api.Cancelled && x.server.stopping.Err() != nil:
		return errShuttingDown
	case problem.Code == api.Internal:
		x.server.config.Logger.LogAttrs(x.ctx, slog.LevelError, "request failed", slog.String("route", x.request.Pattern), slog.Any("error", err))
	}
	return problem
}

func (x *exchange) fail(err error) {
	problem := x.problem(err)
	header := x.writer.Header()
	header.Del("Content-Disposition")
	switch problem.Code {
	case api.Unauthorized:
		header.Set("WWW-Authenticate", `Bearer realm="cellar"`)
	case api.Full, api.ShuttingDown:
		header.Set("Retry-After", "1")
	}
	if x.request.ContentLength != 0 && !errors.Is(x.body.err, io.EOF) {
		header.Set("Connection", "close") // or net/http would wait for the body before it answers
	}
	_ = x.send(problem.Status, api.ProblemType, problem)
}

func (x *exchange) reply(status int, value any) error {
	return x.send(status, "application/json", value)
}

func (x *exchange) send(status int, mediaType string, value any) error {
	var body bytes.Buffer
	if err := jsonstream.Write(&body, "", value, "\n"); err != nil {
		return err
	}
	header := x.writer.Header()
	header.Set("Content-Type", mediaType)
	header.Set("Content-Length", strconv.Itoa(body.Len()))
	x.writer.WriteHeader(status)
	_, err := x.writer.Write(body.Bytes())
	return err
}

// read returns the whole body, if it is within limit.
func (x *exchange) read(limit int64) ([]byte, error) {
	if x.request.ContentLength <= limit {
		body, err := io.ReadAll(&heldBody{Reader: io.LimitReader(&x.body, limit+1), x: x})
		if err != nil || int64(len(body)) <= limit {
			return body, err
		}
	}
	return nil, api.TooLarge.Errorf("the body is over the limit of %s for this route: send less, and upload data as a file", bytesize.Format(limit))
}

// decode reads the body as JSON. An empty one leaves value as it is.
func (x *exchange) decode(value any, limit int64) error {
	body, err := x.read(limit)
	if err != nil {
		return err
	}
	if !utf8.Valid(body) {
		return api.Invalid.Errorf("the body is not valid UTF-8: send JSON in that encoding")
	}
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if len(body) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(value); err != nil {
		return explainJSON(err)
	}
	if decoder.InputOffset() < int64(len(body)) {
		return api.Invalid.Errorf("the body goes on after its JSON: send one object")
	}
	return nil
}

func explainJSON(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Field == "" {
			return api.Invalid.Errorf("the body is a JSON %s: send an object", mismatch.Value)
		}
		field := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:]
		return api.Invalid.Errorf("the field %q cannot take a JSON %.40s: give %s", field, mismatch.Value, jsonType(mismatch.Type))
	}
	if _, ok := errors.AsType[base64.CorruptInputError](err); ok {
		return api.Invalid.Errorf(`a file's "content" is not base64: encode it, with padding`)
	}
	if field, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return api.Invalid.Errorf("this route has no field %.80s: /openapi.json lists those it has", field)
	}
	return api.Invalid.Errorf("the body cannot be read as JSON: %.200v", err)
}

func jsonType(goType reflect.Type) string {
	switch zero := reflect.Zero(goType); {
	case zero.CanInt(), zero.CanUint():
		return "a whole number, in digits"
	case zero.CanFloat():
		return "a number"
	case goType.Kind() == reflect.Bool:
		return "true or false"
	case goType.Kind() == reflect.String:
		return "a string"
	case goType == reflect.TypeFor[[]byte]():
		return "a string of base64"
	case goType.Kind() == reflect.Slice:
		return "a list"
	}
	return "an object"
}

// sandbox returns the tenant's sandbox that the path names.
func (x *exchange) sandbox() (*cellar.Sandbox, error) {
	return x.account.Manager.Get(x.ctx, x.request.PathValue("id"))
}

func (x *exchange) query(name string) string { return x.request.URL.Query().Get(name) }

// count returns a query parameter that is a whole number.
func (x *exchange) count(name string, fallback int) (int, error) {
	text := x.query(name)
	if text == "" {
		return fallback, nil
	}
	number, err := strconv.Atoi(text)
	if err != nil || number < 0 {
		return 0, api.Invalid.Errorf("%s is %.40q: give a whole number, 0 or more", name, text)
	}
	return number, nil
}
