// Package mcp offers sandboxes as tools to MCP hosts. docs/mcp.md is its manual.
package mcp

import (
	"bytes"
	"io"
	"net/http"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/trace"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

// Path is where a server speaks MCP.
const Path = "/mcp"

const (
	maxMessage = 32 << 20
	maxBatch   = 4 << 20
	// maxGreeting bounds the message that starts a session, which the session keeps.
	maxGreeting   = 64 << 10
	sessionHeader = "Mcp-Session-Id"
	versionHeader = "Mcp-Protocol-Version"
	// sessionlessSince is the first revision without sessions. Revisions sort as text.
	sessionlessSince = "2026-07-28"
)

// endpoint is /mcp for one tenant, so that a session id or a handle is worthless to any other.
type endpoint struct {
	tools                     *tools
	server                    *mcp.Server
	withSessions, sessionless http.Handler
}

func newEndpoint(site *web.Site, tenant *tenancy.Tenant) *endpoint {
	e := &endpoint{tools: newTools(site.Stopping, tenant.Manager, tenant.Toolbox, &site.Bounds)}
	e.tools.hold = func() (cellar.Option, func()) { return site.Reserve(tenant) }
	e.server = e.tools.server()
	handler := func(options mcp.StreamableHTTPOptions) http.Handler {
		options.MaxRequestBodyBytes = maxMessage
		options.DisableLocalhostProtection = true // checkRequest does that, and knows the operator's names
		return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return e.server }, &options)
	}
	e.withSessions = handler(mcp.StreamableHTTPOptions{SessionTimeout: e.tools.forgetAfter()})
	e.sessionless = handler(mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true})
	return e
}

// close ends every session, which would otherwise wait hours for its timeout.
func (e *endpoint) close() {
	e.tools.close()
	for session := range e.server.Sessions() {
		_ = session.Close()
	}
}

// Handler is /mcp for all of a server's tenants.
type Handler struct {
	site *web.Site

	mu        sync.Mutex
	endpoints map[*tenancy.Tenant]*endpoint
}

// New returns the handler for a site.
func New(site *web.Site) *Handler {
	return &Handler{site: site, endpoints: map[*tenancy.Tenant]*endpoint{}}
}

func (h *Handler) endpointOf(tenant *tenancy.Tenant) *endpoint {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.endpoints[tenant] == nil {
		h.endpoints[tenant] = newEndpoint(h.site, tenant)
	}
	return h.endpoints[tenant]
}

// Routes returns all that the handler answers.
func (h *Handler) Routes() []*web.Route {
	return []*web.Route{
		{Pattern: "GET " + Path, Handle: h.serve, Endless: true},
		{Pattern: "POST " + Path, Handle: h.serve},
		{Pattern: "DELETE " + Path, Handle: h.serve, Finishing: true},
	}
}

// Close ends every session and its sandbox.
func (h *Handler) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, endpoint := range h.endpoints {
		endpoint.close()
	}
}

func (h *Handler) serve(x *web.Exchange) error {
	endpoint := h.endpointOf(x.Tenant)
	handler, limit := endpoint.withSessions, int64(maxMessage)
	switch session := x.Request.Header.Get(sessionHeader); {
	case session == "" && x.Request.Header.Get(versionHeader) >= sessionlessSince:
		handler = endpoint.sessionless
	case session == "" && !endpoint.tools.makeRoomForSession():
		return api.Full.Errorf("there are already %d MCP sessions: end those that are done, with DELETE /mcp", x.Site.MaxMCPSessions)
	case session == "":
		limit = maxGreeting
	case x.Request.Method == http.MethodGet:
		defer endpoint.tools.listen(session)()
	case x.Request.Method == http.MethodDelete:
		endpoint.tools.endSession(session) // the SDK would wait for a running cell
	}
	body, err := x.ReadJSON(limit)
	if err != nil {
		return err
	}
	if x.Request.Method == http.MethodPost {
		if _, _, refusal := parse(body); refusal != nil { // the SDK would answer in plain text
			return x.Send(http.StatusBadRequest, "application/json", refusal)
		}
	}
	// A session's calls all run under the context of its first request, whose trace is not theirs.
	request := x.Request.WithContext(trace.ContextWithSpanContext(x.Ctx, trace.SpanContext{}))
	request.Body = io.NopCloser(bytes.NewReader(body))
	base, _ := x.Site.PreviewBase(request) // start_server says why there is none
	request.Header.Set(baseHeader, base)
	handler.ServeHTTP(x.Writer, request)
	return nil
}
