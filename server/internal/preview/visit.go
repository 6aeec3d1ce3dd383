package preview

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

// recheck is how often a WebSocket or a long download is checked against its preview, which any process may revoke.
const recheck = time.Second

// errNoLink is the one answer for every link that does not open, so that it tells nothing about sandboxes.
var errNoLink = api.PreviewNotFound.Errorf("this link has expired or was revoked, or its sandbox has ended: ask for a new one")

// Route answers for the link with this label, among the sandboxes of the tenants that are listed at the time.
func Route(label string, listed func() []*tenancy.Tenant) *web.Route {
	return &web.Route{Pattern: "preview", Public: true, Endless: true, Refuse: refuse, Handle: func(x *web.Exchange) error {
		if parts := linkLabel.FindStringSubmatch(label); parts != nil {
			for _, tenant := range listed() {
				if tenantHash(tenant.Name) != parts[2] {
					continue
				}
				if sandbox, err := x.Site.LookUp(x.Ctx, tenant, parts[1]); !ended(err) && err != nil {
					return err
				} else if err == nil {
					return visit(x, tenant, sandbox, parts[3], listed)
				}
			}
		}
		return errNoLink
	}}
}

func ended(err error) bool {
	return errors.Is(err, cellar.ErrNoPreview) || errors.Is(err, cellar.ErrNotFound) || errors.Is(err, cellar.ErrExpired) ||
		errors.Is(err, cellar.ErrClosed) || errors.Is(err, cellar.ErrLost)
}

func visit(x *web.Exchange, tenant *tenancy.Tenant, sandbox *cellar.Sandbox, id string, listed func() []*tenancy.Tenant) error {
	preview, err := sandbox.Preview(x.Ctx, id)
	if ended(err) {
		return errNoLink
	} else if err != nil {
		return err
	}
	if err := x.Enter(tenant); err != nil {
		return err
	}
	ctx, cancel := context.WithDeadline(x.Ctx, preview.Expires)
	defer cancel()
	go func() {
		for ticks := time.Tick(recheck); ctx.Err() == nil; {
			select {
			case <-ctx.Done():
			case <-ticks:
				if _, err := sandbox.Preview(ctx, id); ended(err) || !slices.Contains(listed(), tenant) {
					cancel()
				}
			}
		}
	}()
	// A server that is slow to start goes on starting while its visitor reloads.
	dial := func() (net.Conn, error) { return sandbox.DialPreview(x.Site.Stopping, preview) }
	return Forward(ctx, x, preview.Port, "", dial)
}

// refuse answers a person, who is not told what the sandbox or the server said.
func refuse(x *web.Exchange, problem *api.Problem) {
	text := "the app cannot be reached now (" + string(problem.Code) + "): try again"
	switch problem.Code {
	case api.PreviewNotFound:
		text = problem.Detail
	case api.PortClosed:
		text = "the app is not answering in its sandbox: start it, and reload this page"
	}
	x.Writer.Header().Set("Cache-Control", "no-store")
	http.Error(x.Writer, "Cellar: "+text, problem.Status)
}
