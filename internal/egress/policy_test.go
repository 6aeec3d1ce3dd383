package egress

import (
	"context"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func TestPatternsMatchWholeLabelsAndPorts(t *testing.T) {
	for pattern, c := range map[string]struct{ yes, no string }{
		"Example.COM.":       {"example.com:80 EXAMPLE.com.:443", "example.com:22 a.example.com:80 notexample.com:80 example.com.evil.test:80"},
		"example.com:8443":   {"example.com:8443", "example.com:443 example.com:80"},
		"*.example.com":      {"a.example.com:80 a.b.example.com:443", "example.com:80 aexample.com:80 a.example.com:81 a.example.com.evil.test:80"},
		"*":                  {"a.test:80 11.0.0.1:443 [2600::1]:443", "a.test:25"},
		"*:5432":             {"a.test:5432", "a.test:443"},
		"11.0.0.1":           {"11.0.0.1:80 [::ffff:11.0.0.1]:80 [::ffff:b00:1]:443", "11.0.0.10:80 111.0.0.1:80"},
		"[2600:0:0::A]:8080": {"[2600::a]:8080", "[2600::a]:80"},
	} {
		policy := must(parsePolicy([]string{pattern}, nil))(t)
		for want, targets := range map[bool]string{true: c.yes, false: c.no} {
			for target := range strings.FieldsSeq(targets) {
				if policy.allows(must(parseEndpoint(target, 0))(t)) != want {
					t.Errorf("%s allows %s: %v", pattern, target, !want)
				}
			}
		}
	}
}

var ambiguousHosts = []string{"", ".", ":80", "a.test:", "a.test:0", "a.test:080", "a.test:+80", "a.test:65616", "a.test:80:80", "a..test", ".a.test", "a.test..",
	"evil.test\x00.example.com", "evil.test%00.example.com", "evil.test#.example.com", "evil.test/.example.com", `evil.test\.example.com`,
	"example.com@evil.test", "a b.test", "a.test\r\n", "\u212a.test", "a\u3002test", "2130706433", "0x7f000001", "0X7F.1", "0177.0.0.1", "127.1", "1.2.3.4.5",
	"::1", "[::1", "[::1]x", "[1.2.3.4]", "[a.test]", "[fe80::1%eth0]", "[::1%.example.com]", strings.Repeat("a", 64) + ".test", strings.Repeat("a.", 127) + "b"}

func TestAmbiguousHostsAreRefused(t *testing.T) {
	for _, text := range ambiguousHosts {
		if e, err := parseEndpoint(text, 80); err == nil {
			t.Errorf("%q is read as %v", text, e)
		}
	}
}

func TestABadPatternNamesCauseAndFix(t *testing.T) {
	for pattern, cause := range map[string]string{
		"https://example.com/": "URL", "10.0.0.0/8": "range", "a.test,b.test": "one host", "*example.com": "* stands alone", "a.*.test": "* stands alone",
		"*.1.2.3.4": "address", "a.test:http": "port", "bücher.test": "xn--", "2600::1": "brackets", "": "1 to 63", "*.": "1 to 63",
	} {
		if _, err := New(Config{Allow: []string{"ok.test", pattern}}); err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), "write it like") {
			t.Errorf("%q: err = %v, want %q", pattern, err, cause)
		}
	}
	for _, pattern := range []string{"mirror.test", "*:80", "*.corp.test:443"} {
		if _, err := New(Config{AllowPrivate: []string{pattern}}); err == nil || !strings.Contains(err.Error(), "one host with its port") {
			t.Errorf("private %q: err = %v", pattern, err)
		}
	}
}

func FuzzEndpoint(f *testing.F) {
	for _, text := range append(ambiguousHosts, "A.Example.com.:443", "[::FFFF:1.2.3.4]:80", "[2600::1]", "1.2.3.4.") {
		f.Add("*.example.com", text)
		f.Add(text, "example.com")
	}
	f.Fuzz(func(t *testing.T, patternText, text string) {
		e, err := parseEndpoint(text, 80)
		if err != nil {
			if message := malformed(text, err).Error(); strings.ContainsFunc(message, func(r rune) bool { return r < ' ' || r > '~' }) {
				t.Fatalf("the refusal %q is not printable", message)
			}
			return
		}
		if again, err := parseEndpoint(e.String(), 0); err != nil || again != e {
			t.Fatalf("%q is %v, which is then %v, %v", text, e, again, err)
		}
		if u, err := url.Parse("http://" + e.String() + "/"); err != nil || u.Hostname() != e.host || u.User != nil || u.Path != "/" {
			t.Fatalf("net/url reads %v as %v, %v", e, u, err)
		}
		if own, err := parsePattern(e.pattern()); err != nil || own.wildcard || !own.matches(e) {
			t.Fatalf("the advice %q does not allow %v: %v", e.pattern(), e, err)
		}
		p, err := parsePattern(patternText)
		if err != nil || !p.matches(e) || p.host == "" {
			return
		}
		want, have := strings.Split(strings.TrimPrefix(p.host, "."), "."), strings.Split(e.host, ".")
		if extra := len(have) - len(want); extra < 0 || (extra > 0) != p.wildcard || !slices.Equal(have[extra:], want) || p.wildcard && e.isAddress() {
			t.Fatalf("%q matches %q", patternText, text)
		}
	})
}

// This test stops at vetting, with no dialer at all.
func TestAddressesAreVetted(t *testing.T) {
	own := netip.MustParseAddr("11.22.33.44")
	for level, addresses := range map[reach]string{
		public: "11.0.0.1 172.32.0.1 100.128.0.1 ::ffff:11.0.0.1 2600::1 64:ff9b::b00:1",
		private: "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.31.255.255 192.168.0.1 100.64.0.1 198.18.0.1 203.0.113.1 224.0.0.1 255.255.255.255 " +
			":: ::1 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:a00:1 64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 " +
			"11.22.33.44 ::ffff:11.22.33.44 64:ff9b::11.22.33.44",
		metadata: "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1 168.63.129.16 100.100.100.200 fd00:ec2::254",
	} {
		for text := range strings.FieldsSeq(addresses) {
			address := netip.MustParseAddr(text)
			name, literal := endpoint{"a.test", 80}, endpoint{address.String(), 80}
			for _, c := range []struct {
				target, listed endpoint
				upTo           reach
			}{
				{name, endpoint{"a.test", 81}, public}, {name, literal, public}, {literal, name, public}, {name, name, private}, {literal, literal, metadata},
			} {
				d := dialer{
					private: []endpoint{c.listed},
					resolve: func(context.Context, string) ([]netip.Addr, error) { return []netip.Addr{address}, nil },
					own:     func() ([]netip.Addr, error) { return []netip.Addr{own}, nil },
				}
				_, err := d.vetted(t.Context(), c.target)
				if _, refused := errors.AsType[refusal](err); refused != (level > c.upTo) {
					t.Errorf("%v at %s, with %v listed: err = %v", c.target, address, c.listed, err)
				}
			}
		}
	}
	if addresses := must(interfaceAddresses())(t); !slices.Contains(addresses, netip.MustParseAddr("127.0.0.1")) {
		t.Errorf("this host's addresses are %v", addresses)
	}
}
