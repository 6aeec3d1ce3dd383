package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

const maxRedirects = 10

// Index is the package index that the preset serves. A pyenv.Index converts to it.
type Index struct {
	URLs         []string // the primary first; they may hold credentials
	CABundle     string   // a PEM file or a folder of them, trusted as well as the system's
	TrustedHosts []string // HOST[:PORT] whose certificates are not checked
}

// upstream is one configured index, and the client that fetches from it and from what it names.
type upstream struct {
	base          *url.URL // without the credentials
	origin        endpoint
	authorization string
	unauthorized  refusal // for when that is not accepted
	transport     *http.Transport
}

func newUpstream(base *url.URL, origin endpoint, trust trust, d dialer) *upstream {
	d.private, d.index = append(slices.Clone(d.private), origin), &origin
	u := &upstream{base: base, origin: origin, transport: d.transport()}
	if base.User != nil {
		password, _ := base.User.Password()
		u.authorization, base.User = basicAuthorization(base.User.Username(), password), nil
	}
	u.transport.DisableCompression = false
	u.transport.DialTLSContext = trust.secure(d)
	return u
}

func basicAuthorization(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func newUpstreams(config Index, d dialer) ([]*upstream, error) {
	if len(config.URLs) == 0 {
		return nil, errors.New("no package index is configured; set pip's index-url or PIP_INDEX_URL")
	}
	trust, err := newTrust(config)
	if err != nil {
		return nil, err
	}
	var upstreams []*upstream
	for i, text := range config.URLs {
		// The errors leave the URL out, as it may hold a password.
		base, err := url.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("package index %d is not a valid URL; check pip's index-url, and percent-encode any password in it", i+1)
		}
		origin, err := urlEndpoint(base)
		if err != nil {
			return nil, fmt.Errorf("package index %d cannot be served: %w; set pip's index-url to an http or https URL", i+1, err)
		}
		u := newUpstream(base, origin, trust, d)
		u.unauthorized = refusal{presetHost, "the package index did not accept the host's credentials; the operator must correct them in pip's index-url"}
		upstreams = append(upstreams, u)
	}
	return upstreams, nil
}

// fetch follows redirects itself, so that the guest never needs the hosts they lead to.
func (u *upstream) fetch(ctx context.Context, method string, target *url.URL, header http.Header) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	client := http.Client{Transport: u, CheckRedirect: func(_ *http.Request, via []*http.Request) error {
		if len(via) > maxRedirects {
			return upstreamError(fmt.Sprintf("the index redirected more than %d times", maxRedirects))
		}
		return nil
	}}
	return client.Do(request)
}

// RoundTrip adds the credentials to each hop that has the index's scheme, host and port, and to no other.
func (u *upstream) RoundTrip(request *http.Request) (*http.Response, error) {
	target, err := urlEndpoint(request.URL)
	if err != nil {
		return nil, upstreamError("the index named a place that is not a valid http or https URL")
	}
	request = request.Clone(request.Context())
	request.Header.Set("User-Agent", "cellar")
	request.Header.Del("Referer") // some indexes have a token in their path
	if u.authorization != "" && target == u.origin && request.URL.Scheme == u.base.Scheme {
		request.Header.Set("Authorization", u.authorization)
	}
	return u.transport.RoundTrip(request)
}

// trust says which certificates the preset accepts.
type trust struct {
	roots     func() (*x509.CertPool, error)
	unchecked []endpoint // port 0 is any
}

func newTrust(config Index) (trust, error) {
	t := trust{roots: sync.OnceValues(func() (*x509.CertPool, error) { return loadRoots(config.CABundle) })}
	if config.CABundle != "" {
		if _, err := os.Stat(config.CABundle); err != nil {
			return t, fmt.Errorf("the package index's CA bundle cannot be read: %w; correct pip's cert setting", err)
		}
	}
	for _, text := range config.TrustedHosts {
		host, err := parseEndpoint(text, 0)
		if err != nil {
			return t, fmt.Errorf("trusted host %.80q: %w; write pip's trusted-host as HOST or HOST:PORT", text, err)
		}
		t.unchecked = append(t.unchecked, host)
	}
	return t, nil
}

func loadRoots(bundle string) (*x509.CertPool, error) {
	if bundle == "" {
		return nil, nil // the system's
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	files := []string{bundle}
	entries, _ := os.ReadDir(bundle)
	for _, entry := range entries {
		files = append(files, filepath.Join(bundle, entry.Name()))
	}
	found := false
	for _, file := range files {
		pem, _ := os.ReadFile(file)
		found = roots.AppendCertsFromPEM(pem) || found
	}
	if !found {
		return nil, upstreamError("the CA bundle holds no readable certificate; the operator must correct pip's cert setting, or npm's cafile")
	}
	return roots, nil
}

// secure is d with TLS on top.
func (t trust) secure(d dialer) func(ctx context.Context, network, address string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		target, err := parseEndpoint(address, 0)
		if err != nil {
			return nil, err
		}
		roots, err := t.roots()
		if err != nil {
			return nil, err
		}
		raw, err := d.dialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		unchecked := slices.Contains(t.unchecked, target) || slices.Contains(t.unchecked, endpoint{host: target.host})
		conn := tls.Client(raw, &tls.Config{ServerName: target.host, RootCAs: roots, InsecureSkipVerify: unchecked})
		ctx, cancel := context.WithTimeout(sessionOf(ctx), stepTimeout)
		defer cancel()
		if err := conn.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, err
		}
		return conn, nil
	}
}
