package server

import (
	"net/http"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/console"
	"github.com/cellar/cellar/server/internal/web"
)

// register serves one protocol's routes. Other methods on their paths get 405.
func (s *Server) register(protocol string, routes []*web.Route) {
	methods := map[string][]string{}
	for _, route := range routes {
		s.handle(protocol, route.Pattern, route)
		// A protocol with its own form of error answers for other methods itself.
		if method, path, ok := strings.Cut(route.Pattern, " "); ok && route.Refuse == nil {
			methods[path] = append(methods[path], method)
		}
	}
	for path, allowed := range methods {
		s.handle(protocol, path, &web.Route{Handle: func(x *web.Exchange) error {
			x.Writer.Header().Set("Allow", strings.Join(allowed, ", "))
			return api.MethodNotAllowed.Errorf("this route does not take %.20s: use %s", x.Request.Method, strings.Join(allowed, " or "))
		}})
	}
}

func (s *Server) handle(protocol, pattern string, route *web.Route) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, protocol, route) })
}

func noRoute(x *web.Exchange) error {
	return api.NoRoute.Errorf("there is no route %.200q: /openapi.json lists them", x.Request.URL.Path)
}

// serve is the path of every request: authenticate, admit, handle, count.
func (s *Server) serve(w http.ResponseWriter, r *http.Request, protocol string, route *web.Route) {
	started := time.Now()
	x := s.site.Begin(w, r, route)
	defer x.End()
	if s.config.History != nil {
		x.Ctx = console.WithOrigin(x.Ctx, r, protocol)
	}
	if !route.Endless {
		s.working.Add(1)
		defer s.working.Add(-1)
	}
	err := s.admit(x, route)
	if err == nil {
		err = route.Handle(x)
	}
	begun := x.Writer.Status != 0
	if err != nil && !begun {
		x.Fail(err)
	}
	s.metrics.count(route.Pattern, x.Writer.Status, time.Since(started))
	if err != nil && begun {
		panic(http.ErrAbortHandler) // so that the client cannot take a part for the whole
	}
}

func (s *Server) admit(x *web.Exchange, route *web.Route) error {
	if !route.Public {
		if err := s.authenticate(x); err != nil {
			return err
		}
	}
	if s.draining.Load() && !route.Finishing {
		return web.ErrShuttingDown
	}
	return nil
}
