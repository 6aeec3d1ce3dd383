package server

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

type claims = map[string]any

// issuer stands in for an authorization server (RFC 8414 and 9068), and has a server behind a proxy that trusts it.
type issuer struct {
	*rig
	url, resource string
	key           ed25519.PrivateKey
	keyFetches    atomic.Int32
}

func newIssuer(t *testing.T, claim string) *issuer {
	mux, i := http.NewServeMux(), &issuer{}
	site := httptest.NewServer(mux)
	t.Cleanup(site.Close)
	_, i.key, _ = ed25519.GenerateKey(nil)
	i.url, i.resource = site.URL+"/realm", site.URL+"/mcp"
	answer := func(pattern string, value func(*http.Request) any) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(value(r))
		})
	}
	answer("/realm/.well-known/openid-configuration", func(*http.Request) any {
		return oauthex.AuthServerMeta{
			Issuer: i.url, AuthorizationEndpoint: i.url + "/authorize", TokenEndpoint: i.url + "/token", JWKSURI: i.url + "/keys",
			CodeChallengeMethodsSupported: []string{"S256"},
		}
	})
	answer("/realm/keys", func(*http.Request) any {
		i.keyFetches.Add(1)
		return claims{"keys": []any{claims{"kty": "unknown"}, jose.JSONWebKey{Key: i.key.Public(), KeyID: "one"}}}
	})
	answer("/realm/token", func(r *http.Request) any {
		return claims{"token_type": "Bearer", "access_token": i.issue(claims{"aud": r.FormValue("resource"), "scope": r.FormValue("code")})}
	})
	i.rig = newRig(t, func(s *setup) {
		s.config.OAuth = &OAuth{Issuer: i.url, Resource: i.resource, Claim: claim, Scopes: []string{"run"}}
		s.config.Tenants[0].Identities = []string{"ann"}
		s.config.Tenants = append(s.config.Tenants, Tenant{Name: "cy", Identities: []string{"cy"}})
	})
	mux.Handle("/", i.server)
	return i
}

func (i *issuer) issue(changes claims) string { return i.sign(jose.EdDSA, i.key, "one", changes) }

func (i *issuer) sign(algorithm jose.SignatureAlgorithm, key any, id string, changes claims) string {
	all := claims{"iss": i.url, "aud": i.resource, "sub": "ann", "scope": "openid run", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: key, KeyID: id}}, nil)
	must(i.t, err)
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	must(i.t, err)
	return token
}

func TestAnMCPHostSignsInThroughTheIssuer(t *testing.T) {
	i := newIssuer(t, "")
	for _, revision := range []string{withSessions, sessionless} {
		signIn, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
			PreregisteredClient: &oauthex.ClientCredentials{ClientID: "host"}, RedirectURL: i.url + "/back",
			AuthorizationCodeFetcher: func(_ context.Context, page *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
				asked, err := url.Parse(page.URL)
				return &auth.AuthorizationResult{Code: asked.Query().Get("scope"), State: asked.Query().Get("state")}, err
			},
		})
		must(t, err)
		in := connect(t, &mcp.StreamableClientTransport{Endpoint: i.resource, OAuthHandler: signIn}, "test", revision).start()
		hostAt(t, i.as("ann-token"), "test", revision).says("list_files", in+"}", false, "a (1 B)")
		hostAt(t, i.as(i.issue(claims{"sub": "cy"})), "test", revision).says("list_files", in+"}", true, "no sandbox")
	}
}

func TestOnlyTheIssuersTokensForThisServerAreTaken(t *testing.T) {
	i := newIssuer(t, "")
	_, other, _ := ed25519.GenerateKey(nil)
	hour := time.Now().Add(time.Hour).Unix()
	for _, c := range []struct {
		token  string
		status int
		says   string
	}{
		{i.issue(nil), 200, "serverInfo"},
		{i.issue(claims{"aud": []string{"x", i.resource}, "scope": nil, "scp": []string{"run"}}), 200, "serverInfo"},
		{"", 401, "sign in"},
		{"opaque", 401, "JWT"},
		{i.sign(jose.EdDSA, other, "one", nil), 401, "keys"},
		{i.sign(jose.EdDSA, other, "two", nil), 401, "keys"},
		{i.sign(jose.HS256, []byte(i.key.Public().(ed25519.PublicKey)), "one", nil), 401, "JWT"},
		{"eyJhbGciOiJub25lIn0." + strings.Split(i.issue(nil), ".")[1] + ".", 401, "JWT"},
		{i.issue(claims{"iss": i.url + "2"}), 401, "issuer"},
		{i.issue(claims{"aud": "another"}), 401, "audience"},
		{i.issue(claims{"exp": hour - 7200}), 401, "expired"},
		{i.issue(claims{"nbf": hour}), 401, "not valid yet"},
		{i.issue(claims{"exp": nil}), 401, "no expiry"},
		{i.issue(claims{"scope": "running"}), 403, "scope"},
		{i.issue(claims{"sub": "bob"}), 403, "no tenant"},
	} {
		challenge := i.as(c.token).postMCP("", initializeMCP).is(c.status, c.says).header.Get("WWW-Authenticate")
		if c.status == 401 && !strings.Contains(challenge, `/.well-known/oauth-protected-resource/mcp", scope="run"`) {
			t.Errorf("%s: the challenge is %q", c.says, challenge)
		}
	}
	i.as(i.issue(nil)).do("GET /v1/sandboxes", "").is(401)
	i.as("").do("GET /.well-known/oauth-protected-resource", "").is(200, i.url)
	if fetches := i.keyFetches.Load(); fetches > 2 {
		t.Errorf("the keys were fetched %d times", fetches)
	}
}

func TestAClaimMustNameOneTenant(t *testing.T) {
	groups, email := newIssuer(t, "groups"), newIssuer(t, "email")
	try := func(i *issuer, changes claims) reply { return i.as(i.issue(changes)).postMCP("", initializeMCP) }
	try(groups, claims{"groups": []string{"staff", "cy"}}).is(200)
	try(groups, claims{"groups": []string{"ann", "cy"}}).is(403, "more than one")
	try(groups, nil).is(403, "no tenant")
	try(email, claims{"email": "ann", "email_verified": true}).is(200)
	try(email, claims{"email": "ann"}).is(403, "verified")
}

func TestOAuthSettingsAreChecked(t *testing.T) {
	manager := cellar.NewManager(&cellartest.Fake{}, cellar.Config{})
	defer func() { _ = manager.Close() }()
	good, ann := &OAuth{Issuer: "https://login.test", Resource: "https://cellar.test/mcp"}, Tenant{Name: "ann", Identities: []string{"a"}}
	for want, config := range map[string]Config{
		"no OAuth issuer":   {Tenants: []Tenant{ann}},
		"no one could sign": {Tenants: []Tenant{{Tokens: []string{"t"}}}, OAuth: good},
		"both have":         {Tenants: []Tenant{ann, {Identities: ann.Identities}}, OAuth: good},
		"https URL":         {Tenants: []Tenant{ann}, OAuth: &OAuth{Issuer: "http://login.test", Resource: good.Resource}},
		"that hosts use":    {Tenants: []Tenant{ann}, OAuth: &OAuth{Issuer: good.Issuer}},
	} {
		if _, err := New(manager, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
