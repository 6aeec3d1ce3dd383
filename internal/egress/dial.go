package egress

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/netip"
	"slices"
)

// dialer makes every outgoing connection. It resolves a name once, vets the
// addresses and dials those, so a second answer from DNS changes nothing.
type dialer struct {
	private []endpoint
	// index is set when fetching for a package index. One mirror often serves its files under a second name.
	index   *endpoint
	resolve func(context.Context, string) ([]netip.Addr, error)
	connect func(context.Context, netip.AddrPort) (net.Conn, error)
	own     func() ([]netip.Addr, error)
}

func newDialer(config Config, private []endpoint) dialer {
	d := dialer{private: private, resolve: config.Resolve, connect: config.Dial, own: interfaceAddresses}
	if d.resolve == nil {
		d.resolve = func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		}
	}
	if d.connect == nil {
		d.connect = func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address.String())
		}
	}
	return d
}

func (d dialer) dial(ctx context.Context, target endpoint) (net.Conn, error) {
	addresses, err := d.vetted(ctx, target)
	for _, address := range addresses {
		var conn net.Conn
		step, cancel := context.WithTimeout(ctx, stepTimeout)
		conn, err = d.connect(step, netip.AddrPortFrom(address, target.port))
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// vetted returns at least one address that may be dialled, or an error.
func (d dialer) vetted(ctx context.Context, target endpoint) ([]netip.Addr, error) {
	found, err := d.lookUp(ctx, target.host)
	if err != nil {
		return nil, err
	}
	own, err := d.own()
	if err != nil {
		return nil, err
	}
	allowed := public
	if slices.Contains(d.private, target) {
		if allowed = private; target.isAddress() {
			allowed = metadata
		}
	}
	var addresses []netip.Addr
	for _, address := range found {
		if !address.IsValid() {
			continue
		}
		if reach := reachOf(address, own); reach <= allowed || reach == private && d.isIndex(ctx, address, target.port) {
			addresses = append(addresses, address.Unmap())
		}
	}
	switch {
	case len(addresses) > 0:
	case reachOf(found[0], own) == metadata:
		return nil, refusal{target.pattern(), "its address is link-local or a cloud's metadata service, which a sandbox should not reach"}
	default:
		return nil, refusal{target.pattern(), "its address is private; the operator can allow it in Network.AllowPrivate, or with --allow-private " + target.String()}
	}
	// IPv4 first: where it has no route that shows at once, while broken IPv6 tends to hang.
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return cmp.Compare(a.BitLen(), b.BitLen()) })
	if len(addresses) > maxAddresses {
		addresses = append(addresses[:maxAddresses-1], addresses[len(addresses)-1])
	}
	return addresses, nil
}

// isIndex reports whether an address and port are the package index's own.
func (d dialer) isIndex(ctx context.Context, address netip.Addr, port uint16) bool {
	if d.index == nil || d.index.port != port {
		return false
	}
	addresses, _ := d.lookUp(ctx, d.index.host)
	return slices.Contains(addresses, address)
}

func (d dialer) lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	found, err := d.resolve(ctx, host)
	if err == nil && len(found) == 0 {
		err = &net.DNSError{Err: "no address", Name: host, IsNotFound: true}
	}
	return found, err
}

// transport connects through d alone, and ignores the host's own proxy variables.
func (d dialer) transport() *http.Transport {
	return &http.Transport{
		DialContext:            d.dialContext,
		DisableCompression:     true,
		MaxIdleConns:           maxIdleUpstreams,
		MaxIdleConnsPerHost:    maxIdleUpstreams,
		IdleConnTimeout:        keepAliveTimeout,
		MaxResponseHeaderBytes: maxResponseHeader,
	}
}

// sessionKey holds, in a request's context, the context of the guest's connection.
type sessionKey struct{}

// sessionOf ties a dial to the guest's connection. Transport lets dials outlive
// their requests, by which a guest could pile them up.
func sessionOf(ctx context.Context) context.Context {
	if connection, ok := ctx.Value(sessionKey{}).(context.Context); ok {
		return connection
	}
	return ctx
}

func (d dialer) dialContext(ctx context.Context, _, address string) (net.Conn, error) {
	target, err := parseEndpoint(address, 0)
	if err != nil {
		return nil, err
	}
	return d.dial(sessionOf(ctx), target)
}
