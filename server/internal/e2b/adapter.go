// Package e2b answers E2B's SDKs with a tenant's sandboxes. It speaks their
// three protocols on one port: the control plane, envd (files and commands)
// and the code interpreter. docs/e2b.md is its manual.
package e2b

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// Adapter is E2B's protocol for the tenants of one server.
type Adapter struct {
	directory *tenancy.Directory

	mu       sync.Mutex
	sessions map[*cellar.Sandbox]*session
}

// New returns an adapter for the directory's tenants.
func New(directory *tenancy.Directory) *Adapter {
	return &Adapter{directory: directory, sessions: map[*cellar.Sandbox]*session{}}
}

// Route is a handler, with what the server must know to run it.
type Route struct {
	// Pattern is for an [http.ServeMux].
	Pattern string
	// Streams says that running code waits while the answer is written.
	Streams bool
	// Lingers says that the request's body comes as slowly as a person types.
	Lingers bool
	// Finishing says that it helps running work to its end, so is served during a shutdown.
	Finishing bool

	adapter *Adapter
	handle  func(*call) error
}

// Hold counts what is read through it as a tenant's memory, and fails if that is too much.
type Hold func(*tenancy.Tenant, io.Reader) io.Reader

// Serve authenticates a request and answers it. An error is for [Refuse] or,
// if the answer has begun, a reason to break the connection.
func (r *Route) Serve(w http.ResponseWriter, request *http.Request, hold Hold) error {
	return r.handle(&call{ctx: request.Context(), adapter: r.adapter, writer: w, request: request, hold: hold})
}

// Routes returns all that the adapter answers.
func (a *Adapter) Routes() []*Route {
	routes := []*Route{
		{Pattern: "POST /sandboxes", handle: withKey(createSandbox)},
		{Pattern: "POST /v2/sandboxes", handle: withKey(createSandbox)},
		{Pattern: "GET /sandboxes", handle: withKey(listAll)},
		{Pattern: "GET /v2/sandboxes", handle: withKey(listPage)},
		{Pattern: "POST /sandboxes/{id}/connect", handle: onSandbox(connectSandbox)},
		{Pattern: "POST /v2/sandboxes/{id}/connect", handle: onSandbox(connectSandbox)},
		{Pattern: "GET /sandboxes/{id}", handle: onSandbox(describeSandbox)},
		{Pattern: "DELETE /sandboxes/{id}", handle: onSandbox(killSandbox), Finishing: true},
		{Pattern: "POST /sandboxes/{id}/timeout", handle: onSandbox(setTimeout)},
		{Pattern: "GET /sandboxes/{id}/metrics", handle: onSandbox(getMetrics)},

		{Pattern: "POST /execute", handle: inSandbox(execute), Streams: true},
		{Pattern: "POST /contexts", handle: inSandbox(createContext)},
		{Pattern: "GET /contexts", handle: inSandbox(listContexts)},
		{Pattern: "DELETE /contexts/{context}", handle: inSandbox(removeContext)},
		{Pattern: "POST /contexts/{context}/restart", handle: inSandbox(restartContext)},

		{Pattern: "GET /health", handle: inSandbox((*call).noContent), Finishing: true},
		{Pattern: "GET /files", handle: signedOrInSandbox("read", download)},
		{Pattern: "POST /files", handle: signedOrInSandbox("write", receiveFiles)},
		{Pattern: "POST /filesystem.Filesystem/Stat", handle: unary(statPath)},
		{Pattern: "POST /filesystem.Filesystem/ListDir", handle: unary(listDir)},
		{Pattern: "POST /filesystem.Filesystem/MakeDir", handle: unary(makeDir)},
		{Pattern: "POST /filesystem.Filesystem/Move", handle: unary(movePath)},
		{Pattern: "POST /filesystem.Filesystem/Remove", handle: unary(removePath)},

		{Pattern: "POST /process.Process/Start", handle: inSandbox(startProcess), Streams: true},
		{Pattern: "POST /process.Process/Connect", handle: inSandbox(connectProcess), Streams: true},
		{Pattern: "POST /process.Process/List", handle: unary(listProcesses)},
		{Pattern: "POST /process.Process/SendSignal", handle: unary(sendSignal), Finishing: true},
		{Pattern: "POST /process.Process/SendInput", handle: unary(sendInput), Finishing: true},
		{Pattern: "POST /process.Process/StreamInput", handle: inSandbox(streamInput), Lingers: true, Finishing: true},
		{Pattern: "POST /process.Process/CloseStdin", handle: unary(closeStdin), Finishing: true},
	}
	routes = append(routes, unofferedRoutes()...)
	for _, route := range routes {
		route.adapter = a
	}
	return routes
}

// call is one request and its answer.
type call struct {
	ctx     context.Context
	adapter *Adapter
	writer  http.ResponseWriter
	request *http.Request
	hold    Hold

	// These are set as the caller shows its right to them.
	tenant  *tenancy.Tenant
	sandbox *cellar.Sandbox
	session *session
}

// enter finds the tenant's sandbox that the call is about.
func (c *call) enter(id string) (err error) {
	if c.sandbox, err = c.tenant.Manager.Get(c.ctx, id); err != nil {
		return err
	}
	c.session = c.adapter.sessionOf(c.tenant, c.sandbox)
	return nil
}

// gone returns why the call's sandbox has ended, or nil if it lives.
func (c *call) gone() error {
	if _, err := c.tenant.Manager.Get(context.WithoutCancel(c.ctx), c.sandbox.ID()); isGone(err) {
		return err
	}
	return nil
}
