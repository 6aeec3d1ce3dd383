// Package web holds what every protocol needs to answer a request: routes,
// limits on bodies and on slow clients, streams with heartbeats, uploads and
// downloads. A protocol's own package only translates.
package web

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// Route is a handler, with what the server must know to run it.
type Route struct {
	// Pattern is for an [http.ServeMux], such as "GET /healthz".
	Pattern string
	// Public routes get no check of the bearer token. One that has credentials
	// of its own calls [Exchange.Enter] once it knows the tenant.
	Public bool
	// Finishing routes help running work to end, so are served during a shutdown.
	Finishing bool
	// Endless routes may stay open for hours, so a shutdown does not wait for them.
	Endless bool
	// Handle answers. If it fails after the answer has begun, the connection is broken.
	Handle func(*Exchange) error
	// Refuse answers with an error in the protocol's form. Nil sends a problem document.
	Refuse func(*Exchange, *api.Problem)
}

// Bounds holds the server's fixed limits, which tests make smaller.
type Bounds struct {
	HeaderTimeout time.Duration
	// PieceTimeout is how long a client may take to send or receive 64 KiB of a body.
	PieceTimeout time.Duration
	// Heartbeat keeps proxies from closing a quiet stream.
	Heartbeat      time.Duration
	MaxConnections int64
	// MaxStrangers bounds the connections that have shown no token yet.
	MaxStrangers   int
	MaxMCPSessions int // for one tenant
	// MCPAnswerTime is how long a tool call may go unanswered. Many hosts give up at 60 s.
	MCPAnswerTime time.Duration
	// MCPAbandonedAfter is how long an idle MCP session or sandbox keeps its place against a new one.
	MCPAbandonedAfter time.Duration
	// MaxHeldBodies bounds the bodies that one tenant's requests hold in memory together.
	MaxHeldBodies int64
	// MaxHeldResults does the same for the displays and file contents of its calls.
	MaxHeldResults int64
}

// DefaultBounds are those of every real server.
var DefaultBounds = Bounds{
	HeaderTimeout: 10 * time.Second, PieceTimeout: 30 * time.Second, Heartbeat: 15 * time.Second,
	MCPAnswerTime: 50 * time.Second, MCPAbandonedAfter: 2 * time.Minute,
	MaxConnections: 8192, MaxStrangers: 2048, MaxMCPSessions: 4096, MaxHeldBodies: 256 << 20, MaxHeldResults: 256 << 20,
}

// Site is what all requests to one server share.
type Site struct {
	Bounds
	Directory tenancy.Directory
	Logger    *slog.Logger
	// PreviewBase returns the address below which the sender of a request can open links to sandboxes.
	PreviewBase func(*http.Request) (string, error)
	// Stopping ends when a shutdown interrupts the calls that are still running.
	Stopping context.Context

	lookUps chan struct{}
	prepare sync.Once
}

// maxLookUps keeps visitors who make up names from crowding out a cluster's other requests.
const maxLookUps = 8

// LookUp finds a tenant's sandbox for a visitor, who has shown no credential yet. Such calls take turns.
func (s *Site) LookUp(ctx context.Context, tenant *tenancy.Tenant, id string) (*cellar.Sandbox, error) {
	s.prepare.Do(func() { s.lookUps = make(chan struct{}, maxLookUps) })
	select {
	case s.lookUps <- struct{}{}:
		defer func() { <-s.lookUps }()
		return tenant.Manager.Get(ctx, id)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// ErrShuttingDown refuses work during a shutdown.
var ErrShuttingDown = api.ShuttingDown.Errorf("the server is shutting down: try again when it is back")
