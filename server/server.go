// Package server offers a [cellar.Manager] over HTTP, MCP and E2B's protocol,
// with a console for browsers. docs/server.md describes the routes.
package server

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/server/internal/console"
	"github.com/cellar/cellar/server/internal/e2b"
	"github.com/cellar/cellar/server/internal/fusion"
	"github.com/cellar/cellar/server/internal/mcp"
	"github.com/cellar/cellar/server/internal/oauth"
	"github.com/cellar/cellar/server/internal/preview"
	"github.com/cellar/cellar/server/internal/rest"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

// Config sets up a [Server]. Only Tenants is required.
type Config struct {
	Tenants []Tenant
	// Environments names the back end's environments that a request may pick.
	Environments []string
	// Hosts holds the names by which clients reach the server, besides
	// localhost and IP addresses. "*" allows any.
	Hosts []string
	// PreviewDomain is a name whose subdomains all lead to this server, for links to sandboxes'
	// ports: "previews.example.net", or with a scheme and any port. Without it, they open only on this machine.
	PreviewDomain string
	// OAuth, if set, lets MCP hosts sign in through an issuer.
	OAuth *OAuth
	// History lets the console show cells and commands. The manager must have
	// been given its Observe method. Nil keeps no code or output.
	History *History
	// Registry gets the server's metrics, and is served at /metrics. Pass the
	// one that package observe was given.
	Registry *prometheus.Registry
	// Logger is told about failures: [slog.Default] by default. Audit records
	// come from package observe.
	Logger *slog.Logger
	// ShutdownGrace is how long [Server.Serve] lets running calls finish
	// before it interrupts them: 20 s by default, no time if negative.
	ShutdownGrace time.Duration
}

// Tenant is a client that sees only its own sandboxes, keys and artifacts.
type Tenant struct {
	Name string
	// Tokens holds its bearer tokens. There may be several, to replace one without a gap.
	Tokens []string
	// Identities holds the values of [OAuth.Claim] that sign in as this tenant, which then
	// needs no token. "*" is anyone whom the issuer gives a token and no other tenant has.
	Identities []string
	// Quota caps its live sandboxes; 0 is no cap of its own.
	Quota int
	// Share is its part of the manager's [cellar.Budget].
	Share cellar.Share
	// Secrets are given to its sandboxes, besides those of the manager's default spec.
	Secrets []cellar.Secret
	// Artifacts keeps the files of its calls that ask for that. Nil refuses those
	// calls. Tenants that are given the same store see only their own in it, but
	// share its room: give each its own [agent.MemoryStore].
	Artifacts agent.ArtifactStore
	// Operator lets its requests raise limits as well as lower them, and lifts
	// the bound on the memory that its results take together.
	Operator bool
}

const (
	defaultShutdownGrace = 20 * time.Second
	// interruptGrace is the time for interrupted calls to send their results.
	interruptGrace = 5 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderSize  = 64 << 10
	// On a small server, a tenant's bodies may hold this part of the memory budget, and so may its results.
	heldPart, leastHeld = 24, 16 << 20
	drainPollInterval   = 10 * time.Millisecond
)

// Server is an [http.Handler] for the whole API. The limits in the manager's
// default spec are the most that a request may ask for.
type Server struct {
	config   Config
	site     *web.Site
	mcp      *mcp.Handler
	oauth    *oauth.Guard // nil without an issuer
	mux      *http.ServeMux
	metrics  *metrics
	sdks     *e2b.Adapter
	previews preview.Domain

	working   atomic.Int64 // requests that a shutdown waits for
	draining  atomic.Bool
	interrupt context.CancelFunc // ends site.Stopping
}

// New returns a server for manager, which stays the caller's to close.
func New(manager *cellar.Manager, config Config) (*Server, error) {
	if err := checkHosts(config.Hosts); err != nil {
		return nil, err
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	config.Registry = cmp.Or(config.Registry, prometheus.NewRegistry())
	config.ShutdownGrace = cmp.Or(config.ShutdownGrace, defaultShutdownGrace)
	site := &web.Site{Bounds: web.DefaultBounds, Logger: config.Logger}
	s := &Server{config: config, site: site, mux: http.NewServeMux()}
	site.Stopping, s.interrupt = context.WithCancel(context.Background())
	site.Directory.Manager, site.Directory.Environments = manager, config.Environments
	site.MaxStrangers = min(site.MaxStrangers, openFiles()/4)
	if budget := manager.Load().Memory.Of; budget > 0 {
		held := max(budget/heldPart, leastHeld)
		site.MaxHeldBodies, site.MaxHeldResults = min(site.MaxHeldBodies, held), min(site.MaxHeldResults, held)
	}
	if err := s.SetTenants(config.Tenants); err != nil {
		return nil, err
	}
	err := s.setUpOAuth()
	if err != nil {
		return nil, err
	}
	if s.metrics, err = newMetrics(config.Registry, manager, &site.Directory); err != nil {
		return nil, err
	}
	if err := s.setUpPreviews(); err != nil {
		return nil, err
	}
	var history *console.History
	if config.History != nil {
		history = &config.History.kept
	}
	s.sdks = e2b.New()
	s.mcp = mcp.New(site)
	s.register("HTTP", rest.Routes(manager.Spec().Limits, s.metrics.handler))
	s.register("MCP", s.mcp.Routes())
	s.register("SandboxFusion", fusion.Routes(rest.LargestBody(manager.Spec().Limits)))
	s.register("E2B", s.sdks.Routes())
	s.register("Console", console.Routes(history, s.sdks.Home))
	s.handle("", "/", &web.Route{Handle: noRoute})
	return s, nil
}

// SetTenants replaces the tenants while the server runs. If it fails, nothing has changed. A tenant whose name
// stays keeps its sandboxes and sessions, and changes to its Artifacts and Operator are ignored. One that is
// left out gets 401 from now on: its calls in progress go on, and its sandboxes last until their TTL.
func (s *Server) SetTenants(tenants []Tenant) error {
	if len(tenants) == 0 {
		return errors.New("the server has no tenant: give at least one, with a token")
	} else if err := s.checkIdentities(tenants); err != nil {
		return err
	}
	entries := make([]tenancy.Entry, len(tenants))
	for i, tenant := range tenants {
		entries[i] = tenancy.Entry(tenant)
	}
	return s.site.Directory.Replace(entries)
}

// Serve answers on listener until ctx ends. Then it refuses new work, lets
// running calls finish within the grace, interrupts the rest, and returns nil.
// A server that has returned from Serve is spent. For TLS, pass a listener
// from [crypto/tls.NewListener].
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true) // Cloud Run caps a request to an HTTP/1 server at 32 MiB
	connections := &connections{bounds: &s.site.Bounds, open: map[net.Conn]*list.Element{}}
	server := &http.Server{
		Handler:           s,
		Protocols:         &protocols,
		ReadHeaderTimeout: s.site.HeaderTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderSize,
		ErrorLog:          slog.NewLogLogger(s.config.Logger.Handler(), slog.LevelWarn),
		BaseContext:       func(net.Listener) context.Context { return s.site.Stopping },
		ConnContext:       connections.begin,
		ConnState:         connections.change,
	}
	defer func() {
		s.interrupt()
		_ = server.Close()
		s.mcp.Close()
	}()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}

	// The listener stays open for now, as running cells need their host functions answered.
	s.draining.Store(true)
	s.awaitIdle(s.config.ShutdownGrace)
	s.interrupt()
	s.awaitIdle(interruptGrace)
	// A handler that has returned may still have the end of its answer to send.
	flushing, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(flushing)
	return nil
}

func (s *Server) awaitIdle(limit time.Duration) {
	for deadline := time.Now().Add(limit); s.working.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(drainPollInterval)
	}
}
