// Package console is the page on which an operator watches and tries sandboxes,
// and the routes that feed it. docs/console.md is its manual.
package console

import (
	"cmp"
	"embed"
	"net/http"
	"path"
	"strconv"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

//go:embed page/*.html page/*.css page/*.js page/*.svg page/lib/*.js page/lib/*.css page/lib/*.txt
var pageFiles embed.FS

// policy allows inline styles only because a guest's frame inherits it, and the terminal makes its own.
// Trusted Types leave page/frame.js as the one way to turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; " +
	"connect-src 'self'; frame-src 'none'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types guest-frame"

// mediaTypes does not ask package mime, whose answers depend on the host's settings.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
	".txt": "text/plain; charset=utf-8",
}

// Home returns the folder in which a sandbox's own client works, as file calls
// and as a kernel name it. They are empty for the workspace.
type Home func(*cellar.Manager, *cellar.Sandbox) (folder, kernelDir string)

type console struct {
	history *History // nil if none is kept
	home    Home
	meter   meter
	started time.Time
}

// Routes serves the page alone. They are no part of the API, and may change.
func Routes(history *History, home Home) []*web.Route {
	const sandbox = "GET /console/sandboxes/{id}"
	c := &console{history: history, home: home, meter: meter{readings: map[string]*reading{}}, started: time.Now()}
	return []*web.Route{
		{Pattern: "GET /{$}", Public: true, Handle: sendPageFile},
		{Pattern: "GET /console/assets/{name...}", Public: true, Handle: sendPageFile},
		{Pattern: "GET /console/usage", Handle: watchAccount},
		{Pattern: "GET /console/sandboxes", Handle: c.watchSandboxes},
		{Pattern: sandbox, Handle: onSandbox(c.watchSandbox)},
		{Pattern: sandbox + "/home", Handle: onSandbox(c.findHome)},
		{Pattern: sandbox + "/files", Handle: onSandbox(watchFolder)},
		{Pattern: sandbox + "/files/{path...}", Handle: onSandbox(watchFile)},
		{Pattern: "POST /console/sandboxes/{id}/calls/{call}/stop", Finishing: true, Handle: c.stopCall},
	}
}

func onSandbox(handle func(*web.Exchange, *cellar.Sandbox) error) func(*web.Exchange) error {
	return func(x *web.Exchange) error {
		sandbox, err := x.Sandbox()
		if err != nil {
			return err
		}
		return handle(x, sandbox)
	}
}

// stopCall stops one call of the history, whoever made it, and never the one after it.
func (c *console) stopCall(x *web.Exchange) error {
	call, _ := strconv.ParseInt(x.Request.PathValue("call"), 10, 64) // no call has 0
	if !c.history.stop(x.Tenant.Name, x.Request.PathValue("id"), call) {
		return api.NotRunning.Errorf("that call has ended, or another replica is running it")
	}
	return x.NoContent()
}

func sendPageFile(x *web.Exchange) error {
	name := cmp.Or(x.Request.PathValue("name"), "index.html")
	content, err := pageFiles.ReadFile("page/" + name)
	if err != nil {
		return api.NoRoute.Errorf("the console has no file %.80q: load its page again", name)
	}
	header := x.Writer.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-DNS-Prefetch-Control", "off")
	return x.Send(http.StatusOK, mediaTypes[path.Ext(name)], content)
}
