package preview

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

// Linker gives a preview's URL.
type Linker = func(*cellar.Sandbox, cellar.Preview) (string, error)

// LocalLinks serves the manager's previews, and nothing else, on a free port of this machine: from the first link until ctx ends.
func LocalLinks(ctx context.Context, manager *cellar.Manager) Linker {
	var mu sync.Mutex
	var base Base
	return func(sandbox *cellar.Sandbox, preview cellar.Preview) (_ string, err error) {
		mu.Lock()
		defer mu.Unlock()
		if base == "" {
			if base, err = serveLocally(ctx, sandbox.Info().Tenant, manager); err != nil {
				return "", err
			}
		}
		return base.Link(sandbox, preview), nil
	}
}

func serveLocally(ctx context.Context, tenant string, manager *cellar.Manager) (Base, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	site := &web.Site{Bounds: web.DefaultBounds, Logger: slog.Default(), Stopping: ctx}
	tenants := []*tenancy.Tenant{{Name: tenant, Manager: manager}}
	server := &http.Server{
		ReadHeaderTimeout: site.HeaderTimeout, IdleTimeout: site.PieceTimeout, ErrorLog: silent,
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			route := Route(Domain{}.Label(r.Host), func() []*tenancy.Tenant { return tenants })
			x := site.Begin(w, r, route)
			defer x.End()
			if err := route.Handle(x); err != nil {
				x.Fail(err)
			}
		}),
	}
	go func() { _ = server.Serve(listener) }()
	context.AfterFunc(ctx, func() { _ = server.Close() })
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return Base(fmt.Sprintf("http://%s:%s", localDomain, port)), nil
}
