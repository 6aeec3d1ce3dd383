package server

import (
	"embed"
	"path"
	"strconv"

	"github.com/cellar/cellar/internal/api"
)

//go:embed console/*.html console/*.css console/*.js console/*.svg
var consoleFiles embed.FS

// consolePolicy allows inline styles only because a guest's frame inherits it.
// Trusted Types leave console/frame.js as the one way to turn a string into markup.
const consolePolicy = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; " +
	"connect-src 'self'; frame-src 'none'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'; trusted-types guest-frame"

// consoleTypes does not ask package mime, whose answers depend on the host's settings.
var consoleTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

// consoleRoutes serves the page alone. They are no part of the API, so have no names.
func consoleRoutes() []*route {
	const sandbox = "GET /console/sandboxes/{id}"
	page := newRoute[nothing, plainText]("GET /{$}", "", "", func(x *exchange) error { return x.sendConsoleFile("index.html") })
	asset := newRoute[nothing, plainText]("GET /console/assets/{name}", "", "", func(x *exchange) error {
		return x.sendConsoleFile(x.request.PathValue("name"))
	})
	page.public, asset.public = true, true
	return []*route{
		page, asset,
		jsonRoute("GET /console/sandboxes", "", "", watchSandboxes),
		sandboxRoute(sandbox, "", "", watchSandbox),
		sandboxRoute(sandbox+"/home", "", "", findHome),
		sandboxRoute(sandbox+"/files", "", "", watchFolder),
		newRoute[nothing, rawBytes](sandbox+"/files/{path...}", "", "", watchFile),
	}
}

func (x *exchange) sendConsoleFile(name string) error {
	content, err := consoleFiles.ReadFile("console/" + name)
	if err != nil {
		return api.NoRoute.Errorf("the console has no file %.80q: load its page again", name)
	}
	header := x.writer.Header()
	header.Set("Content-Type", consoleTypes[path.Ext(name)])
	header.Set("Content-Length", strconv.Itoa(len(content)))
	header.Set("Content-Security-Policy", consolePolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-DNS-Prefetch-Control", "off")
	_, err = x.writer.Write(content)
	return err
}
