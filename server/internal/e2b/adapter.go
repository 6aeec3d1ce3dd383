// Package e2b answers E2B's SDKs with a tenant's sandboxes. It speaks their
// three protocols on one port: the control plane, envd (files and commands)
// and the code interpreter. docs/e2b.md is its manual.
package e2b

import (
	"context"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/web"
)

// Adapter is E2B's protocol for the tenants of one server.
type Adapter struct {
	mu       sync.Mutex
	sessions map[*cellar.Sandbox]*session
}

// New returns an adapter that knows of no sandbox yet.
func New() *Adapter {
	return &Adapter{sessions: map[*cellar.Sandbox]*session{}}
}

// route is a [web.Route] whose handler checks E2B's own credentials.
type route struct {
	pattern            string
	handle             func(*call) error
	finishing, endless bool
}

// Routes returns all that the adapter answers.
func (a *Adapter) Routes() (all []*web.Route) {
	routes := []route{
		{pattern: "POST /sandboxes", handle: withKey(createSandbox)},
		{pattern: "POST /v2/sandboxes", handle: withKey(createSandbox)},
		{pattern: "GET /sandboxes", handle: withKey(listAll)},
		{pattern: "GET /v2/sandboxes", handle: withKey(listPage)},
		{pattern: "POST /sandboxes/{id}/connect", handle: onSandbox(connectSandbox)},
		{pattern: "POST /v2/sandboxes/{id}/connect", handle: onSandbox(connectSandbox)},
		{pattern: "GET /sandboxes/{id}", handle: onSandbox(describeSandbox)},
		{pattern: "DELETE /sandboxes/{id}", handle: onSandbox(killSandbox), finishing: true},
		{pattern: "POST /sandboxes/{id}/timeout", handle: onSandbox(setTimeout)},
		{pattern: "PUT /sandboxes/{id}/network", handle: onSandbox(updateNetwork)},
		{pattern: "GET /sandboxes/{id}/metrics", handle: onSandbox(getMetrics)},

		{pattern: "POST /sandboxes/{id}/pause", handle: onSandbox(pauseSandbox)},
		{pattern: "POST /sandboxes/{id}/resume", handle: onSandbox(connectSandbox)},
		{pattern: "POST /sandboxes/{id}/fork", handle: onSandbox(forkSandbox)},
		{pattern: "POST /sandboxes/{id}/snapshots", handle: onSandbox(createSnapshot)},
		{pattern: "GET /snapshots", handle: withKey(listSnapshots)},
		{pattern: "DELETE /templates/{snapshot}", handle: withKey(deleteSnapshot)},

		{pattern: "POST /execute", handle: inSandbox(execute)},
		{pattern: "POST /contexts", handle: inSandbox(createContext)},
		{pattern: "GET /contexts", handle: inSandbox(listContexts)},
		{pattern: "DELETE /contexts/{context}", handle: inSandbox(removeContext)},
		{pattern: "POST /contexts/{context}/restart", handle: inSandbox(restartContext)},

		{pattern: "GET /health", handle: inSandbox((*call).NoContent), finishing: true},
		{pattern: "GET /files", handle: signedOrInSandbox("read", download)},
		{pattern: "POST /files", handle: signedOrInSandbox("write", receiveFiles)},
		{pattern: "POST /filesystem.Filesystem/Stat", handle: unary(statPath)},
		{pattern: "POST /filesystem.Filesystem/ListDir", handle: unary(listDir)},
		{pattern: "POST /filesystem.Filesystem/MakeDir", handle: unary(makeDir)},
		{pattern: "POST /filesystem.Filesystem/Move", handle: unary(movePath)},
		{pattern: "POST /filesystem.Filesystem/Remove", handle: unary(removePath)},
		{pattern: "POST /filesystem.Filesystem/WatchDir", handle: inSandbox(watchDir)},
		{pattern: "POST /filesystem.Filesystem/CreateWatcher", handle: unary(createWatcher)},
		{pattern: "POST /filesystem.Filesystem/GetWatcherEvents", handle: unary(getWatcherEvents)},
		{pattern: "POST /filesystem.Filesystem/RemoveWatcher", handle: unary(removeWatcher)},

		{pattern: "POST /process.Process/Start", handle: inSandbox(startProcess)},
		{pattern: "POST /process.Process/Connect", handle: inSandbox(connectProcess)},
		{pattern: "POST /process.Process/Update", handle: unary(resizeTerminal)},
		{pattern: "POST /process.Process/List", handle: unary(listProcesses)},
		{pattern: "POST /process.Process/SendSignal", handle: unary(sendSignal), finishing: true},
		{pattern: "POST /process.Process/SendInput", handle: unary(sendInput), finishing: true},
		{pattern: "POST /process.Process/StreamInput", handle: inSandbox(streamInput), endless: true, finishing: true},
		{pattern: "POST /process.Process/CloseStdin", handle: unary(closeStdin), finishing: true},
	}
	routes = append(routes, unofferedRoutes()...)
	for _, route := range routes {
		all = append(all, &web.Route{
			Pattern: route.pattern, Public: true, Finishing: route.finishing, Endless: route.endless, Refuse: Refuse,
			Handle: func(x *web.Exchange) error { return route.handle(&call{Exchange: x, adapter: a}) },
		})
	}
	return all
}

// call is one request and its answer.
type call struct {
	*web.Exchange
	adapter *Adapter

	// These are set once the caller has shown its right to the sandbox.
	sandbox *cellar.Sandbox
	session *session
}

// find looks up the tenant's sandbox that the call is about.
func (c *call) find(id string) (err error) {
	if c.sandbox, err = c.Tenant.Manager.Get(c.Ctx, id); err != nil {
		return err
	}
	c.session = c.adapter.sessionOf(c.Tenant, c.sandbox)
	return nil
}

// gone returns why the call's sandbox has ended, or nil if it lives.
func (c *call) gone() error {
	if _, err := c.Tenant.Manager.Get(context.WithoutCancel(c.Ctx), c.sandbox.ID()); isGone(err) {
		return err
	}
	return nil
}
