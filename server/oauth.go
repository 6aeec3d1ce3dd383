package server

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cellar/cellar/server/internal/oauth"
)

// OAuth lets MCP hosts sign in through the operator's own issuer. Its access
// tokens must be JWTs. They open /mcp alone, as the tenant whose Identities hold their Claim.
type OAuth struct {
	// Issuer is the issuer's URL, exactly as its tokens have it.
	Issuer string
	// Resource is the URL of /mcp as hosts reach it.
	Resource string
	// Audience is what a token's aud must hold: Resource by default.
	Audience string
	// Claim says who a token's holder is, in a string or a list of them: "sub" by default.
	Claim string
	// Scopes are those that hosts ask for, and that a token must have.
	Scopes []string
}

// checkIdentities refuses identities without an issuer, and an issuer without any.
func (s *Server) checkIdentities(tenants []Tenant) error {
	switch first := slices.IndexFunc(tenants, func(tenant Tenant) bool { return len(tenant.Identities) > 0 }); {
	case s.config.OAuth == nil && first >= 0:
		return fmt.Errorf("tenant %q has identities, but there is no OAuth issuer: name one, or remove them", tenants[first].Name)
	case s.config.OAuth != nil && first < 0 && s.oauth == nil: // later, the last identity can be taken away
		return errors.New("no one could sign in through the OAuth issuer: give a tenant identities")
	}
	return nil
}

func (s *Server) setUpOAuth() (err error) {
	if s.config.OAuth == nil {
		return nil
	}
	if s.oauth, err = oauth.New(oauth.Config(*s.config.OAuth), s.config.Logger); err != nil {
		return err
	}
	s.config.Hosts = append(slices.Clip(s.config.Hosts), s.oauth.Host())
	s.register("MCP", s.oauth.Routes())
	return nil
}
