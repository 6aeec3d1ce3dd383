package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"regexp"
	"strings"
	"testing"
)

// FuzzMatching says again what a pattern means, from the two texts and without the parsers.
func FuzzMatching(f *testing.F) {
	for _, pattern := range []string{"*", "*:22", "a.test", "A.test.:443", "*.a.test", "*.a.test:8080", "*a.test", "*.test.", "11.0.0.1"} {
		for _, target := range []string{"a.test:80", "b.A.test.:443", "ba.test:80", "b.a.test:8080", "a.test.b:443", "a.test:22", "11.0.0.1:80"} {
			f.Add(pattern, target)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, target string) {
		policy, patternErr := parsePolicy([]string{pattern}, nil)
		e, err := parseEndpoint(target, 0)
		// An IPv6 address has many spellings, which FuzzEndpoint covers.
		if patternErr != nil || err != nil || e.port == 0 || strings.Contains(pattern+target, "[") {
			return
		}
		host, port, hasPort := strings.Cut(pattern, ":")
		if !hasPort {
			port = "80|443"
		}
		name := strings.Replace(regexp.QuoteMeta(strings.TrimSuffix(host, ".")), `\*`, ".+", 1)
		if want := regexp.MustCompile(`(?i)^` + name + `\.?:(` + port + `)$`).MatchString(target); policy.allows(e) != want {
			t.Fatalf("%q allows %q: %v", pattern, target, !want)
		}
	})
}

// sentBytes is a guest that has sent all that it will, and ignores the answers.
type sentBytes struct {
	net.Conn
	io.Reader
}

func (s sentBytes) Read(p []byte) (int, error) { return s.Reader.Read(p) }
func (sentBytes) Write(p []byte) (int, error)  { return len(p), nil }

// FuzzRequests sends any bytes to a proxy whose resolver and dialer are stand-ins that reach nothing.
func FuzzRequests(f *testing.F) {
	const allowed = "CONNECT a.ok.test:443 HTTP/1.1\r\nHost: no.test\r\n\r\n"
	for _, seed := range []string{
		allowed,
		"CONNECT no.test:443 HTTP/1.1\r\nHost: a.ok.test\r\n\r\n",
		"CONNECT a.ok.test:22 HTTP/1.1\r\n\r\n",
		"CONNECT inner.ok.test:443 HTTP/1.1\r\n\r\n",
		"GET http://a.ok.test@no.test/ HTTP/1.1\r\nHost: a.ok.test\r\n\r\nGET http://A.ok.test./ HTTP/1.1\r\nHost: no.test\r\n\r\n",
		"POST http://no.test%2f.ok.test/ HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
		"GET http://[::ffff:11.0.0.2]:80/ HTTP/1.0\r\n\r\n",
		"GET / HTTP/1.1\r\nHost: a.ok.test\r\n\r\n",
	} {
		f.Add(seed)
	}
	allowedName := regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)+ok\.test$`)
	outer, inner := netip.MustParseAddr("11.0.0.1"), netip.MustParseAddr("10.0.0.1")
	f.Fuzz(func(t *testing.T, sent string) {
		dialled := make(chan netip.AddrPort, len(sent))
		// A dial can outlive its request, and so this test, which a panic still fails.
		proxy := must(New(Config{
			Allow: []string{"*.ok.test"},
			Resolve: func(_ context.Context, host string) ([]netip.Addr, error) {
				if !allowedName.MatchString(host) {
					panic("looked up " + host)
				} else if strings.HasPrefix(host, "inner") {
					return []netip.Addr{inner}, nil
				}
				return []netip.Addr{outer}, nil
			},
			Dial: func(_ context.Context, address netip.AddrPort) (net.Conn, error) {
				if address.Addr() != outer || address.Port() != 80 && address.Port() != 443 {
					panic("dialled " + address.String())
				}
				dialled <- address
				return nil, errors.New("a stand-in")
			},
			Refused: func(host, reason string) {
				if text := host + reason; len(text) > 2000 || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
					t.Errorf("the refusal %q is not short and printable", text)
				}
			},
		}))(t)
		defer proxy.Close()
		conn, _ := net.Pipe()
		proxy.Serve(t.Context(), sentBytes{conn, strings.NewReader(sent)})
		if sent == allowed && len(dialled) != 1 {
			t.Error("the allowed request was not dialled")
		}
	})
}

// FuzzNarrow checks that a tenant gets no more than the operator allows.
func FuzzNarrow(f *testing.F) {
	f.Add("*.example.com", "*", "a.example.com:443")
	f.Add("*:8443", "*.example.com", "a.example.com:443")
	f.Add("a.example.com", "a.example.com:22", "a.example.com:22")
	f.Add("*", "[2001:db8::1]", "[2001:db8::1]:80")
	f.Fuzz(func(t *testing.T, allowed, asked, host string) {
		both, err := Narrow([]string{allowed}, asked)
		target, malformed := parseEndpoint(host, 443)
		if err != nil || malformed != nil {
			return
		}
		if must(parsePolicy(both, nil))(t).allows(target) && !must(parsePolicy([]string{allowed}, nil))(t).allows(target) {
			t.Errorf("%q within %q gave %q, which allows %s", asked, allowed, both, target)
		}
	})
}
