// Package oauth checks access tokens from the operator's own issuer, and says whose they are.
package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	metadataPath = "/.well-known/oauth-protected-resource"
	// anyone is the identity that every token from the issuer has.
	anyone = "*"
)

// algorithms has none that signs with a shared secret, as the keys are public.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Config is server.OAuth, which describes the fields.
type Config struct {
	Issuer, Resource, Audience, Claim string
	Scopes                            []string
}

// Guard is an OAuth resource server.
type Guard struct {
	config   Config
	resource *url.URL
	keys     *keySet
}

// New checks config. It does not reach the issuer, so that the server starts while that is down.
func New(config Config, logger *slog.Logger) (*Guard, error) {
	if _, err := secureURL(config.Issuer); err != nil {
		return nil, fmt.Errorf("the OAuth issuer %w, such as https://login.example.com", err)
	}
	resource, err := secureURL(config.Resource)
	if err != nil || !strings.HasSuffix(resource.Path, "/mcp") {
		return nil, fmt.Errorf("the OAuth resource cannot be %q: give the URL that hosts use, such as https://cellar.example.com/mcp", config.Resource)
	}
	for _, scope := range config.Scopes {
		if scope == "" || strings.ContainsFunc(scope, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == '\\' }) {
			return nil, fmt.Errorf("the OAuth scope %q is malformed: list each scope by itself", scope)
		}
	}
	config.Audience, config.Claim = cmp.Or(config.Audience, config.Resource), cmp.Or(config.Claim, "sub")
	return &Guard{config: config, resource: resource, keys: newKeySet(config.Issuer, logger)}, nil
}

// secureURL allows plain HTTP on this machine alone.
func secureURL(text string) (*url.URL, error) {
	if u, err := url.Parse(text); err == nil && u.Host != "" && u.Fragment == "" && u.User == nil {
		address, _ := netip.ParseAddr(u.Hostname())
		if u.Scheme == "https" || u.Scheme == "http" && (u.Hostname() == "localhost" || address.IsLoopback()) {
			return u, nil
		}
	}
	return nil, fmt.Errorf("cannot be %.200q: give an https URL", text)
}

// Host is the name by which hosts reach the server.
func (g *Guard) Host() string { return g.resource.Hostname() }

// Routes returns the document that tells a host where to sign in (RFC 9728). Hosts look for it
// both with the resource's path and without.
func (g *Guard) Routes() []*web.Route {
	describe := func(x *web.Exchange) error {
		return x.Reply(http.StatusOK, oauthex.ProtectedResourceMetadata{
			Resource: g.config.Resource, ResourceName: "Cellar", AuthorizationServers: []string{g.config.Issuer},
			ScopesSupported: g.config.Scopes, BearerMethodsSupported: []string{"header"},
		})
	}
	return []*web.Route{
		{Pattern: "GET " + metadataPath, Public: true, Handle: describe},
		{Pattern: "GET " + metadataPath + "/{path...}", Public: true, Handle: describe},
	}
}

// Authenticate returns the tenant for a request's token, which may be empty. A refusal tells the host how to sign in.
func (g *Guard) Authenticate(x *web.Exchange, token string) (*tenancy.Tenant, error) {
	if token == "" {
		g.challenge(x, "")
		return nil, api.Unauthorized.Errorf(`the request has no token: sign in, or send the header "Authorization: Bearer TOKEN"`)
	}
	claims, err := g.verify(x.Ctx, token)
	if errors.Is(err, errNoKeys) {
		return nil, err
	} else if err != nil {
		g.challenge(x, "invalid_token")
		return nil, api.Unauthorized.Errorf("the token is refused, as %v: sign in again", err)
	}
	granted := strings.Fields(strings.Join(append(texts(claims["scope"]), texts(claims["scp"])...), " "))
	for _, scope := range g.config.Scopes {
		// Microsoft's issuer is asked for api://APP/NAME, and grants NAME.
		if !slices.Contains(granted, scope) && !slices.Contains(granted, scope[strings.LastIndex(scope, "/")+1:]) {
			g.challenge(x, "insufficient_scope")
			return nil, api.Forbidden.Errorf("the token lacks the scope %q: sign in again, and grant it", scope)
		}
	}
	return g.tenantOf(&x.Site.Directory, claims)
}

func (g *Guard) challenge(x *web.Exchange, failure string) {
	value := fmt.Sprintf(`Bearer resource_metadata=%q`, g.resource.Scheme+"://"+g.resource.Host+metadataPath+g.resource.EscapedPath())
	if len(g.config.Scopes) > 0 {
		value += fmt.Sprintf(`, scope=%q`, strings.Join(g.config.Scopes, " "))
	}
	if failure != "" {
		value += fmt.Sprintf(`, error=%q`, failure)
	}
	x.Writer.Header().Set("WWW-Authenticate", value)
}

func (g *Guard) verify(ctx context.Context, token string) (claims map[string]any, _ error) {
	signed, err := jwt.ParseSigned(token, algorithms)
	if err != nil {
		return nil, errors.New("it is neither one of this server's nor a JWT signed with a public-key algorithm")
	}
	keys, err := g.keys.find(ctx, signed.Headers[0].KeyID)
	if err != nil {
		return nil, err
	}
	var standard jwt.Claims
	if !slices.ContainsFunc(keys, func(key jose.JSONWebKey) bool { return signed.Claims(key, &standard, &claims) == nil }) {
		return nil, errors.New("none of the issuer's keys signed it")
	}
	switch {
	case standard.Issuer != g.config.Issuer:
		return nil, fmt.Errorf("its issuer is %.200q, not %q", standard.Issuer, g.config.Issuer)
	case !standard.Audience.Contains(g.config.Audience):
		return nil, fmt.Errorf("its audience is not %q", g.config.Audience)
	case standard.Expiry == nil:
		return nil, errors.New("it has no expiry")
	case standard.ValidateWithLeeway(jwt.Expected{}, 30*time.Second) != nil:
		return nil, errors.New("it has expired, or is not valid yet")
	}
	return claims, nil
}

func (g *Guard) tenantOf(tenants *tenancy.Directory, claims map[string]any) (*tenancy.Tenant, error) {
	claim := g.config.Claim
	if verified := claims["email_verified"]; claim == "email" && verified != true && verified != "true" {
		return nil, api.Forbidden.Errorf("the token does not say that its email is verified: verify it with the issuer")
	}
	var tenant *tenancy.Tenant
	for _, identity := range texts(claims[claim]) {
		if next := tenants.Identify(identity); next != nil && tenant != nil && next != tenant {
			return nil, api.Forbidden.Errorf("the token's %q fits more than one tenant: ask the operator to map it to one", claim)
		} else if next != nil {
			tenant = next
		}
	}
	if tenant = cmp.Or(tenant, tenants.Identify(anyone)); tenant == nil {
		return nil, api.Forbidden.Errorf("no tenant has the token's %q among its identities: ask the operator to add it", claim)
	}
	return tenant, nil
}

// texts returns a claim that is a string, or a list of them.
func texts(claim any) (values []string) {
	list, is := claim.([]any)
	if !is {
		list = []any{claim}
	}
	for _, item := range list {
		if value, is := item.(string); is {
			values = append(values, value)
		}
	}
	return values
}
