package server

import (
	"net/http"

	"github.com/cellar/cellar/server/internal/preview"
	"github.com/cellar/cellar/server/internal/web"
)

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
		return preview.Route(label, s.site.Directory.All())
	}
	return s.sdks.HostRoute(label)
}
