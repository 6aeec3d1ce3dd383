// Package preview serves the ports of sandboxes to browsers. Each link has a host
// name of its own, so a guest's page shares no origin with the API or another guest.
package preview

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// localDomain needs no DNS: browsers take every name below it for this machine.
const localDomain = "localhost"

var (
	// linkLabel holds a sandbox's id, its tenant's hash and a preview's id.
	linkLabel  = regexp.MustCompile(`^([a-z0-9]+)-([0-9a-f]{8})([a-z2-7]{26})$`)
	domainName = regexp.MustCompile(`^([a-z0-9-]+\.)*[a-z][a-z0-9-]*$`)
)

// Domain is the operator's wildcard name, with any scheme and port. The zero value has only localhost.
type Domain struct{ scheme, name, port string }

// ParseDomain reads "", "NAME" or "https://NAME[:PORT]". A name alone goes with the API's scheme and port.
func ParseDomain(text string) (Domain, error) {
	given := strings.Replace(strings.ToLower(text), "*.", "", 1)
	if given == "" || domainName.MatchString(given) {
		return Domain{name: given}, nil
	}
	u, err := url.Parse(strings.TrimSuffix(given, "/"))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.String() != u.Scheme+"://"+u.Host || !domainName.MatchString(u.Hostname()) {
		return Domain{}, fmt.Errorf("the preview domain cannot be %q: write it like previews.example.net or https://previews.example.net:8443", text)
	}
	return Domain{u.Scheme, u.Hostname(), u.Port()}, nil
}

// Base is the address below which one client's links lie, such as "http://localhost:8700".
type Base string

// Base returns where the sender of a request to the API can open links.
func (d Domain) Base(r *http.Request) (Base, error) {
	own := url.URL{Host: r.Host}
	if address, err := netip.ParseAddr(own.Hostname()); d.name == "" && !strings.EqualFold(own.Hostname(), localDomain) && (err != nil || !address.IsLoopback()) {
		return "", api.Unsupported.Errorf("this server makes previews only for its own machine: call it as localhost, or start it with --preview-domain NAME")
	}
	if d.scheme == "" {
		if d.scheme, d.port = "http", own.Port(); r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
			d.scheme = "https"
		}
	}
	return Base(d.scheme + "://" + strings.TrimSuffix(net.JoinHostPort(cmp.Or(d.name, localDomain), d.port), ":")), nil
}

// Label returns the first part of a host name that lies just below the domain or localhost, or "".
func (d Domain) Label(host string) string {
	label, rest, _ := strings.Cut(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	if rest == localDomain || rest == d.name && rest != "" {
		return label
	}
	return ""
}

// IsLink reports whether a label has the form of a preview's.
func IsLink(label string) bool { return linkLabel.MatchString(label) }

// Link returns a preview's URL.
func (b Base) Link(sandbox *cellar.Sandbox, preview cellar.Preview) string {
	scheme, host, _ := strings.Cut(string(b), "://")
	return fmt.Sprintf("%s://%s-%s%s.%s/", scheme, sandbox.ID(), tenantHash(sandbox.Info().Tenant), preview.ID, host)
}

func tenantHash(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x", sum[:4])
}
