// Package rest is Cellar's own HTTP API. routes.go lists it, and the OpenAPI
// document is made from that list. docs/server.md is its manual.
package rest

import (
	"net/http"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// The routes for probes. Cloud Run keeps some paths that end in z for itself, and so the first.
const (
	HealthPath      = "/healthz"
	PlainHealthPath = "/v1/health"
)

// service holds the calls in progress that a later request can name.
type service struct {
	executions registry[*execution]
	calls      registry[chan<- api.Answer]
}

// exchange is one request to the API.
type exchange struct {
	*web.Exchange
	*service
}

// Routes returns the API of a server whose sandboxes have these limits by default.
func Routes(limits cellar.Limits, metrics http.Handler) (all []*web.Route) {
	s := &service{}
	for _, route := range routes(limits, metrics) {
		route.Handle = func(x *web.Exchange) error {
			if err := route.checkQuery(x.Request.URL.RawQuery); err != nil {
				return err
			}
			return route.handle(&exchange{x, s})
		}
		all = append(all, &route.Route)
	}
	return all
}
