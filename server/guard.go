package server

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/e2b"
	"github.com/cellar/cellar/server/internal/mcp"
	"github.com/cellar/cellar/server/internal/rest"
	"github.com/cellar/cellar/server/internal/web"
)

// ServeHTTP checks where a request comes from, and routes it.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 {
		// net/http reads on through a body that is refused, and would wait for it forever.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(s.site.PieceTimeout))
	}
	if route := s.guestRoute(r); route != nil {
		s.serve(w, r, "", route)
		return
	}
	header := w.Header()
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")
	if err := s.checkRequest(r); err != nil {
		refusal := &web.Route{Public: true, Finishing: true, Handle: func(*web.Exchange) error { return err }}
		if e2b.Sent(r) { // its SDKs cannot read a problem document
			refusal.Refuse = e2b.Refuse
		}
		s.serve(w, r, "", refusal)
		return
	}
	s.mux.ServeHTTP(w, r)
}

func (s *Server) checkRequest(r *http.Request) error {
	// Probes come by any name, and learn nothing.
	if r.URL.Path == rest.HealthPath || r.URL.Path == rest.PlainHealthPath {
		return nil
	}
	if name := (&url.URL{Host: r.Host}).Hostname(); !s.knowsHost(name) {
		return api.Forbidden.Errorf("this server does not go by the name %.255q: use its address, or start it with --server-name NAME", name)
	}
	if origin := r.Header.Get("Origin"); origin != "" {
		if page, err := url.Parse(origin); err != nil || page.Host == "" || !strings.EqualFold(page.Host, r.Host) {
			return api.Forbidden.Errorf("pages from %.255q may not call this server: call it from your own back end", origin)
		}
	}
	// The mux would redirect to a tidied path, which names another file or route.
	if given := r.URL.EscapedPath(); given != "/" && path.Clean(given) != strings.TrimSuffix(given, "/") {
		return api.Invalid.Errorf(`the path has "//", "." or ".." in it: remove that; a file below /tmp is written files/%%2Ftmp/NAME`)
	}
	return nil
}

// checkHosts refuses names that no request could match.
func checkHosts(names []string) error {
	for _, name := range names {
		if _, err := netip.ParseAddr(name); err != nil && name != "*" && (name == "" || strings.ContainsAny(name, ":/*, ")) {
			return fmt.Errorf("%q is not a host name: give one like cellar.example.com, with no scheme or port, or * for any", name)
		}
	}
	return nil
}

// knowsHost keeps out pages that have rebound a name of their own to our address.
func (s *Server) knowsHost(name string) bool {
	if _, err := netip.ParseAddr(name); err == nil || strings.EqualFold(name, "localhost") {
		return true
	}
	return slices.ContainsFunc(s.config.Hosts, func(allowed string) bool { return allowed == "*" || strings.EqualFold(allowed, name) })
}

func (s *Server) authenticate(x *web.Exchange) error {
	scheme, token, _ := strings.Cut(x.Request.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = ""
	}
	token = strings.TrimSpace(token)
	tenant := s.site.Directory.Lookup(token)
	switch {
	case tenant != nil:
	case s.oauth != nil && x.Request.URL.Path == mcp.Path:
		var err error
		if tenant, err = s.oauth.Authenticate(x, token); err != nil {
			return err
		}
	case token == "":
		return api.Unauthorized.Errorf(`the request has no token: send the header "Authorization: Bearer TOKEN"`)
	default:
		return api.Unauthorized.Errorf("the token is not one of this server's: use the one that it was started with, or printed")
	}
	return x.Enter(tenant)
}
