package server

import (
	"context"
	"net/http"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/preview"
	"github.com/cellar/cellar/server/internal/web"
)

// LocalLinks returns a function that gives the URL at which a browser on this machine opens a preview of one of
// the manager's sandboxes, as agent.Config.Link needs. From its first call until ctx ends, it listens on a free port of loopback.
func LocalLinks(ctx context.Context, manager *cellar.Manager) func(*cellar.Sandbox, cellar.Preview) (string, error) {
	return preview.LocalLinks(ctx, manager)
}

func (s *Server) setUpPreviews() (err error) {
	s.previews, err = preview.ParseDomain(s.config.PreviewDomain)
	s.site.PreviewBase = func(r *http.Request) (string, error) {
		base, err := s.previews.Base(r)
		return string(base), err
	}
	return err
}

// guestRoute returns the route for a host name that stands for a sandbox's port, or nil. The API never answers under such a name.
func (s *Server) guestRoute(r *http.Request) *web.Route {
	label := s.previews.Label(r.Host)
	if preview.IsLink(label) {
		return preview.Route(label, s.site.Directory.Listed)
	}
	return s.sdks.HostRoute(label)
}
