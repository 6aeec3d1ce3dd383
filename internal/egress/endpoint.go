package egress

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// endpoint is a host and port in the one spelling that is matched, resolved and sent on.
type endpoint struct {
	host string // a lower-case ASCII name without a final dot, or an address as netip prints it
	port uint16 // 0 if none was given
}

func (e endpoint) String() string {
	return net.JoinHostPort(e.host, strconv.Itoa(int(e.port)))
}

func (e endpoint) hasWebPort() bool { return e.port == 80 || e.port == 443 }

// pattern is the shortest entry of Config.Allow that matches e.
func (e endpoint) pattern() string {
	if e.hasWebPort() {
		return strings.TrimSuffix(net.JoinHostPort(e.host, ""), ":")
	}
	return e.String()
}

func (e endpoint) isAddress() bool {
	_, err := netip.ParseAddr(e.host)
	return err == nil
}

// looksPrivate is a guess without a look-up, good for advice only.
func (e endpoint) looksPrivate() bool {
	address, err := netip.ParseAddr(e.host)
	return e.host == "localhost" || err == nil && reachOf(address, nil) == private
}

// parseEndpoint reads HOST[:PORT]. It refuses any text on which two parsers might disagree.
func parseEndpoint(text string, defaultPort uint16) (endpoint, error) {
	host, port, err := splitPort(text, defaultPort)
	if err != nil {
		return endpoint{}, err
	}
	host, err = canonicalHost(host)
	return endpoint{host, port}, err
}

func urlEndpoint(u *url.URL) (endpoint, error) {
	switch u.Scheme {
	case "http":
		return parseEndpoint(u.Host, 80)
	case "https":
		return parseEndpoint(u.Host, 443)
	}
	return endpoint{}, errors.New("the scheme is not http or https")
}

func splitPort(text string, defaultPort uint16) (host string, port uint16, err error) {
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 || strings.HasSuffix(text, "]") {
		return text, defaultPort, nil
	}
	host, digits := text[:colon], text[colon+1:]
	if strings.Contains(host, ":") && !strings.HasPrefix(host, "[") {
		return "", 0, errors.New("an IPv6 address goes in brackets")
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || digits[0] == '0' {
		return "", 0, errors.New("the port is not a number from 1 to 65535")
	}
	return host, uint16(number), nil
}

func canonicalHost(host string) (string, error) {
	if inner, ok := strings.CutPrefix(host, "["); ok {
		inner, closed := strings.CutSuffix(inner, "]")
		address, err := netip.ParseAddr(inner)
		if !closed || err != nil || !address.Is6() || address.Zone() != "" {
			return "", errors.New("the text in brackets is not an IPv6 address without a zone")
		}
		return address.Unmap().String(), nil
	}
	// Checked before lowering the case, which turns the Kelvin sign into k.
	if strings.ContainsFunc(host, func(r rune) bool { return !isNameCharacter(r) }) {
		return "", errors.New("a name has only ASCII letters, digits, dots, - and _ (an international one in its xn-- form)")
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if len(host) > 253 {
		return "", errors.New("the name is longer than 253 bytes")
	}
	var last string
	for label := range strings.SplitSeq(host, ".") {
		if last = label; label == "" || len(label) > 63 {
			return "", errors.New("each part of a name has 1 to 63 characters")
		}
	}
	// C resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses.
	if strings.Trim(last, "0123456789") == "" || strings.HasPrefix(last, "0x") {
		if _, err := netip.ParseAddr(host); err != nil {
			return "", errors.New("an IPv4 address is four decimal numbers")
		}
	}
	return host, nil
}

func isNameCharacter(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' || r == '_'
}
