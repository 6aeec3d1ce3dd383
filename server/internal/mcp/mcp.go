// Package mcp offers sandboxes as tools to MCP hosts. docs/mcp.md is its manual.
package mcp

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/trace"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	maxMCPMessage = 32 << 20
	// maxMCPGreeting bounds the message that starts a session, which the session keeps.
	maxMCPGreeting = 64 << 10
	sessionHeader  = "Mcp-Session-Id"
)

// Serve speaks MCP on a pair of streams, such as stdin and stdout, until in
// or ctx ends. The session has one sandbox, which is closed by then.
func Serve(ctx context.Context, manager *cellar.Manager, in io.Reader, out io.Writer) error {
	parent := ctx
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	tools := newMCPTools(ctx, manager, tenancy.NewToolbox(manager))
	defer tools.endAll()
	// The SDK waits for its reader, and closing stdin does not end a read from it.
	reader, writer := io.Pipe()
	go func() {
		_, err := io.Copy(writer, in)
		if errors.Is(err, io.ErrClosedPipe) { // the SDK gave up, and says why itself
			return
		}
		cancel(cmp.Or(err, io.EOF))
		_ = writer.Close()
	}()
	err := tools.server().Run(ctx, &mcp.IOTransport{Reader: reader, Writer: unclosed{out}, MaxLineLength: maxMCPMessage})
	if err = cmp.Or(context.Cause(ctx), err); err == nil || parent.Err() != nil || errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("the MCP session broke off (%w): a host must send one JSON-RPC message a line, of up to %s", err, bytesize.Format(maxMCPMessage))
}

type unclosed struct{ io.Writer }

func (unclosed) Close() error { return nil }

// mcpEndpoint is /mcp for one tenant, so that a session id is worthless to any other.
type mcpEndpoint struct {
	tools   *mcpTools
	server  *mcp.Server
	handler http.Handler
}

func newMCPEndpoint(site *web.Site, tenant *tenancy.Tenant) *mcpEndpoint {
	e := &mcpEndpoint{tools: newMCPTools(site.Stopping, tenant.Manager, tenant.Toolbox)}
	e.tools.hold = func() (cellar.Option, func()) { return site.Reserve(tenant) }
	e.server = e.tools.server()
	e.handler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return e.server }, &mcp.StreamableHTTPOptions{
		// A session outlasts its sandbox, so that the model is told about the expiry.
		SessionTimeout:             tenant.Manager.Spec().Limits.TTL + 2*time.Hour,
		MaxRequestBodyBytes:        maxMCPMessage,
		DisableLocalhostProtection: true, // checkRequest does that, and knows the operator's names
	})
	return e
}

// close ends every session, which would otherwise wait hours for its timeout.
func (e *mcpEndpoint) close() {
	e.tools.endAll()
	for session := range e.server.Sessions() {
		_ = session.Close()
	}
}

// Handler is /mcp for all of a server's tenants.
type Handler struct {
	endpoints map[*tenancy.Tenant]*mcpEndpoint
}

// New returns the handler for a site that has all its tenants.
func New(site *web.Site) *Handler {
	h := &Handler{endpoints: map[*tenancy.Tenant]*mcpEndpoint{}}
	for _, tenant := range site.Directory.All() {
		h.endpoints[tenant] = newMCPEndpoint(site, tenant)
	}
	return h
}

// Routes returns all that the handler answers.
func (h *Handler) Routes() []*web.Route {
	return []*web.Route{
		{Pattern: "GET /mcp", Handle: h.serve, Endless: true},
		{Pattern: "POST /mcp", Handle: h.serve},
		{Pattern: "DELETE /mcp", Handle: h.serve, Finishing: true},
	}
}

// Close ends every session and its sandbox.
func (h *Handler) Close() {
	for _, endpoint := range h.endpoints {
		endpoint.close()
	}
}

func (h *Handler) serve(x *web.Exchange) error {
	endpoint := h.endpoints[x.Tenant]
	session := x.Request.Header.Get(sessionHeader)
	if session == "" && len(slices.Collect(endpoint.server.Sessions())) >= x.Site.MaxMCPSessions {
		return api.Full.Errorf("there are already %d MCP sessions: end those that are done, with DELETE /mcp", x.Site.MaxMCPSessions)
	}
	if x.Request.Method == http.MethodDelete {
		endpoint.tools.end(session) // the SDK would wait for a running cell
	}
	limit := int64(maxMCPMessage)
	if session == "" {
		limit = maxMCPGreeting
	}
	body, err := x.ReadAll(limit)
	if err != nil {
		return err
	}
	// A session's calls all run under the context of its first request, whose trace is not theirs.
	request := x.Request.WithContext(trace.ContextWithSpanContext(x.Ctx, trace.SpanContext{}))
	request.Body = io.NopCloser(bytes.NewReader(body))
	endpoint.handler.ServeHTTP(x.Writer, request)
	return nil
}
