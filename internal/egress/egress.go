// Package egress is the host's end of a sandbox's only way out: an HTTP proxy
// that reaches allowed names, and a read-only view of pip's and npm's packages.
package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// Limits, for each Proxy. docs/network.md lists them.
const (
	maxConnections    = 128
	maxRequestHeader  = 64 << 10
	maxResponseHeader = 256 << 10
	maxIdleUpstreams  = 8
	maxAddresses      = 4 // tried for one name

	headerTimeout    = 30 * time.Second
	stepTimeout      = 10 * time.Second // a look-up, one address, a TLS handshake
	keepAliveTimeout = 90 * time.Second
	silenceTimeout   = 10 * time.Minute // no byte in either direction
)

// Config says what a sandbox may reach. The zero value allows nothing.
type Config struct {
	// Allow holds HOST[:PORT], where HOST may be *.example.com or *. Without a
	// port it means 80 and 443. Only public addresses are reached.
	Allow []string
	// AllowPrivate holds exact HOST:PORT pairs that may have a private or
	// loopback address. They need not be in Allow too.
	AllowPrivate []string
	// Index turns the package preset on.
	Index *Index
	// NPM turns npm's on. It holds registries by scope, and the default one at "".
	NPM map[string]Registry
	// Secrets go into the requests to their hosts, for which the proxy ends TLS.
	Secrets []Secret
	// Roots replaces the system's authorities, by which those hosts are verified.
	Roots *x509.CertPool
	// Refused is called, from any goroutine and as often as the guest likes,
	// before a refusal is sent. Both arguments are short, printable ASCII; the
	// host has its port unless that is 80 or 443, and the reason ends with the fix.
	Refused func(host, reason string)
	// Resolve and Dial replace the system's when they are not nil.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// Proxy serves the connections of one sandbox. Its methods may be called at the same time.
type Proxy struct {
	policy    policy
	dialer    dialer
	transport *http.Transport // for plain HTTP, and hosts that have secrets
	secrets   []heldSecret
	preset    *preset    // nil when it is off
	npm       *npmPreset // likewise
	refused   func(host, reason string)
	slots     chan struct{}
	silence   time.Duration

	open  context.Context
	close context.CancelFunc
}

// New checks config. It starts no goroutine and opens nothing.
func New(config Config) (*Proxy, error) {
	policy, err := parsePolicy(config.Allow, config.AllowPrivate)
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		policy:  policy,
		dialer:  newDialer(config, policy.private),
		refused: config.Refused,
		slots:   make(chan struct{}, maxConnections),
		silence: silenceTimeout,
	}
	if p.secrets, err = parseSecrets(config.Secrets); err != nil {
		return nil, err
	}
	p.transport = p.dialer.transport()
	p.transport.TLSClientConfig, p.transport.TLSHandshakeTimeout = &tls.Config{RootCAs: config.Roots, MinVersion: tls.VersionTLS12}, stepTimeout
	if config.Index != nil {
		if p.preset, err = newPreset(*config.Index, p.dialer); err != nil {
			return nil, err
		}
	}
	if config.NPM != nil {
		if p.npm, err = newNPMPreset(config.NPM, p.dialer); err != nil {
			return nil, err
		}
	}
	p.open, p.close = context.WithCancel(context.Background())
	return p, nil
}

// Env returns the variables that send a sandbox's clients to the proxy at proxyURL.
func (p *Proxy) Env(proxyURL string) map[string]string {
	env := map[string]string{}
	for name, value := range map[string]string{"http_proxy": proxyURL, "https_proxy": proxyURL, "no_proxy": p.policy.direct()} {
		env[name], env[strings.ToUpper(name)] = value, value
	}
	env["NODE_USE_ENV_PROXY"] = "1"
	if p.preset != nil {
		p.preset.addEnv(env)
	}
	if p.npm != nil {
		p.npm.addEnv(env)
	}
	return env
}

// Close ends every connection, and makes later calls of Serve return at once.
func (p *Proxy) Close() {
	p.close()
	p.transport.CloseIdleConnections()
	if p.preset != nil {
		for _, index := range p.preset.indexes {
			index.transport.CloseIdleConnections()
		}
	}
	if p.npm != nil {
		for _, registry := range p.npm.registries {
			registry.transport.CloseIdleConnections()
		}
	}
}
