package e2b

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/tenancy"
)

const (
	keyHeader     = "X-Api-Key"
	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"

	envdPort, interpreterPort = "49983", "49999"
	user                      = "user"
)

// Sent reports whether a request comes from one of E2B's SDKs.
func Sent(r *http.Request) bool {
	return r.Header.Get(keyHeader) != "" || r.Header.Get(sandboxHeader) != ""
}

func accessSubject(id string) string  { return "e2b access " + id }
func trafficSubject(id string) string { return "e2b traffic " + id }

func (c *call) key() string {
	bearer, _ := strings.CutPrefix(c.Request.Header.Get("Authorization"), "Bearer ")
	return strings.TrimSpace(cmp.Or(c.Request.Header.Get(keyHeader), bearer))
}

// issueTokens returns the two tokens of the call's sandbox.
func (c *call) issueTokens() (access, traffic string) {
	access = tenancy.Pass(c.key(), accessSubject(c.sandbox.ID()))
	c.session.noteAccessToken(access)
	return access, tenancy.Pass(c.key(), trafficSubject(c.sandbox.ID()))
}

// withKey guards a route of the control plane.
func withKey(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		tenant := c.Site.Directory.Lookup(c.key())
		if tenant == nil {
			return api.Unauthorized.Errorf("the API key is not one of this server's: set E2B_API_KEY to the token that it was started with, or printed")
		}
		if err := c.Enter(tenant); err != nil {
			return err
		}
		return handle(c)
	}
}

// onSandbox guards a route of the control plane that names a sandbox.
func onSandbox(handle func(*call) error) func(*call) error {
	return withKey(func(c *call) error {
		if err := c.find(c.Request.PathValue("id")); err != nil {
			return err
		}
		return handle(c)
	})
}

// inSandbox guards a route that the API key never reaches.
func inSandbox(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		header := c.Request.Header
		id := header.Get(sandboxHeader)
		tenant := c.redeemTokens(id)
		if tenant == nil {
			return api.Unauthorized.Errorf("the request lacks this sandbox's access token, or the API key that gave it was withdrawn: connect to the sandbox again")
		}
		if port := header.Get(portHeader); port != "" && port != envdPort && port != interpreterPort {
			return notOffered("choosing ports by a header", "use the name that get_host gives")
		}
		if err := cmp.Or(c.Enter(tenant), c.checkUser(), c.find(id)); err != nil {
			return err
		}
		if access := header.Get(accessHeader); access != "" {
			c.session.noteAccessToken(access)
		}
		if err := c.wake(); err != nil {
			return err
		}
		return handle(c)
	}
}

// redeemTokens returns the sandbox's tenant if the request has the token that
// its route needs, and no wrong one. For contexts the SDKs send only the traffic token.
func (c *call) redeemTokens(id string) *tenancy.Tenant {
	access, traffic := c.Request.Header.Get(accessHeader), c.Request.Header.Get(trafficHeader)
	byAccess := c.Site.Directory.Redeem(access, accessSubject(id))
	byTraffic := c.Site.Directory.Redeem(traffic, trafficSubject(id))
	switch {
	case access == "" && strings.HasPrefix(c.Request.URL.Path, "/contexts"):
		return byTraffic
	case traffic == "" || byTraffic == byAccess:
		return byAccess
	}
	return nil
}

func (c *call) checkUser() error {
	inHeader, _, _ := c.Request.BasicAuth()
	for _, name := range []string{inHeader, c.Query("username")} {
		if name != "" && name != user {
			return api.Invalid.Errorf("Cellar does not offer the user %.64q: a sandbox has only %q, so leave the user out", name, user)
		}
	}
	return nil
}

// signedOrInSandbox guards /files, which also takes a signed URL.
func signedOrInSandbox(operation string, handle func(*call) error) func(*call) error {
	return func(c *call) error {
		signature := c.Query("signature")
		if signature == "" || c.Request.Header.Get(accessHeader) != "" {
			return inSandbox(handle)(c)
		}
		before, after := c.Query("path")+":"+operation+":"+c.Query("username")+":", ""
		if expiry := c.Query("signature_expiration"); expiry != "" {
			if seconds, err := strconv.ParseInt(expiry, 10, 64); err != nil || seconds < time.Now().Unix() {
				return api.Unauthorized.Errorf("signature is already expired")
			}
			after = ":" + expiry
		}
		// The URL names no sandbox, so each is tried. That is work for a stranger, and kept small.
		var signer *session
		if len(before)+len(after) <= maxSignedSize {
			signer = c.adapter.findByAccessToken(func(token string) bool { return isSignatureOf(signature, before+token+after) })
		}
		if signer == nil {
			return api.Unauthorized.Errorf("the signature is not that of a live sandbox for this path: make the URL again")
		}
		if err := cmp.Or(c.Enter(signer.tenant), c.checkUser(), c.find(signer.id)); err != nil {
			return err
		} else if err := c.wake(); err != nil {
			return err
		}
		return handle(c)
	}
}

const maxSignedSize = 4200

func isSignatureOf(signature, text string) bool {
	sum := sha256.Sum256([]byte(text))
	return subtle.ConstantTimeCompare([]byte(signature), []byte("v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))) == 1
}
