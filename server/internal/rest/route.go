package rest

import (
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// route is a handler with what the OpenAPI document says about it.
type route struct {
	web.Route
	method, path  string
	name, summary string
	query         []parameter
	// takes and gives are the types of the bodies, or nil if there is none.
	takes, gives reflect.Type
	// creates says that the answer may be 201, and streams that it may be events.
	creates, streams bool
	status           int // of an answer with a body
	handle           func(*exchange) error
}

type parameter struct {
	name, kind, description string
	required                bool
}

// The bodies that are not JSON of a fixed shape.
type (
	rawBytes  struct{}
	plainText struct{}
	anyJSON   = map[string]any
	// nothing is the body of a request that takes no fields, and of a 204.
	nothing struct{}
)

// newRoute makes a route from a pattern such as "GET /healthz".
func newRoute[In, Out any](pattern, name, summary string, handle func(*exchange) error) *route {
	r := &route{Route: web.Route{Pattern: pattern}, name: name, summary: summary, status: http.StatusOK, handle: handle}
	r.method, r.path, _ = strings.Cut(pattern, " ")
	if takes := reflect.TypeFor[In](); takes != reflect.TypeFor[nothing]() {
		r.takes = takes
	}
	if gives := reflect.TypeFor[Out](); gives != reflect.TypeFor[nothing]() {
		r.gives = gives
	}
	return r
}

// jsonRoute makes a route whose bodies are the handler's argument and result.
func jsonRoute[In, Out any](pattern, name, summary string, handle func(*exchange, In) (Out, error)) (r *route) {
	return newRoute[In, Out](pattern, name, summary, func(x *exchange) error {
		var in In
		if err := x.decode(&in, web.SmallBody); err != nil {
			return err
		}
		out, err := handle(x, in)
		if err != nil {
			return err
		}
		switch out := any(out).(type) {
		case nothing:
			return x.NoContent()
		case opened:
			if out.created {
				x.Writer.Header().Set("Location", "/v1/sandboxes/"+out.ID)
				return x.Reply(http.StatusCreated, out)
			}
		}
		return x.Reply(r.status, out)
	})
}

// sandboxRoute is a jsonRoute that acts on the sandbox in the path.
func sandboxRoute[In, Out any](pattern, name, summary string, handle func(*exchange, *cellar.Sandbox, In) (Out, error)) *route {
	return jsonRoute(pattern, name, summary, func(x *exchange, in In) (out Out, err error) {
		sandbox, err := x.Sandbox()
		if err != nil {
			return out, err
		}
		return handle(x, sandbox, in)
	})
}

// codeRoute makes a route that runs code, and answers with a result or a stream.
func codeRoute[In any](pattern, name, summary string, limit int64, handle func(*exchange, *In) error) *route {
	r := newRoute[In, api.Result](pattern, name, summary, func(x *exchange) error {
		var in In
		if err := x.decode(&in, limit); err != nil {
			return err
		}
		return handle(x, &in)
	})
	r.streams = true
	return r
}

func (r *route) with(query ...parameter) *route {
	r.query = query
	return r
}

// checkQuery refuses what the route would ignore, such as a mistyped filter, or the rest of a file's name after its "?".
func (r *route) checkQuery(raw string) error {
	if raw == "" || !strings.HasPrefix(r.path, "/v1/") {
		return nil
	}
	query, err := url.ParseQuery(raw)
	if err != nil {
		return api.Invalid.Errorf("the query is malformed (%.200v): percent-encode its values", err)
	}
	for name, values := range query {
		if !slices.ContainsFunc(r.query, func(known parameter) bool { return known.name == name }) {
			return api.Invalid.Errorf(`this route has no parameter %.80q: /openapi.json lists those it has, and a "?" in a name is written %%3F`, name)
		}
		if len(values) > 1 {
			return api.Invalid.Errorf("the parameter %q is given %d times: give it once", name, len(values))
		}
	}
	return nil
}

// made is for a route that always makes something.
func (r *route) made() *route {
	r.status = http.StatusCreated
	return r
}

func (r *route) duringShutdown() *route {
	r.Finishing = true
	return r
}
