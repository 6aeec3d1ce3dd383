package egress

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// policy decides by name alone, before anything is resolved: a look-up could itself carry data out.
type policy struct {
	allow   []pattern
	private []endpoint
}

type pattern struct {
	endpoint
	wildcard bool // host is a suffix: ".example.com", or "" for every host
}

func parsePolicy(allow, allowPrivate []string) (policy, error) {
	var p policy
	for _, text := range allow {
		pattern, err := parsePattern(text)
		if err != nil {
			return p, fmt.Errorf("allowed host %.80q: %w; write it like api.example.com, api.example.com:8443, *.example.com or *", text, err)
		}
		p.allow = append(p.allow, pattern)
	}
	for _, text := range allowPrivate {
		pattern, err := parsePattern(text)
		if err == nil && (pattern.wildcard || pattern.port == 0) {
			err = errors.New("it must be one host with its port")
		}
		if err != nil {
			return p, fmt.Errorf("allowed private host %.80q: %w; write it like mirror.internal:443 or 127.0.0.1:8080", text, err)
		}
		p.private = append(p.private, pattern.endpoint)
	}
	return p, nil
}

func parsePattern(text string) (pattern, error) {
	if strings.ContainsAny(text, "/@") {
		return pattern{}, errors.New("a URL or an address range is not a host")
	}
	if strings.ContainsAny(text, ", ") {
		return pattern{}, errors.New("each entry is one host, without spaces")
	}
	host, port, err := splitPort(text, 0)
	if err != nil {
		return pattern{}, err
	}
	if host == "*" {
		return pattern{endpoint{"", port}, true}, nil
	}
	host, wildcard := strings.CutPrefix(host, "*.")
	if strings.Contains(host, "*") {
		return pattern{}, errors.New("* stands alone or as the whole first part of a name")
	}
	if host, err = canonicalHost(host); err != nil {
		return pattern{}, err
	}
	if wildcard {
		if (endpoint{host: host}).isAddress() {
			return pattern{}, errors.New("an address takes no *")
		}
		host = "." + host
	}
	return pattern{endpoint{host, port}, wildcard}, nil
}

func (p pattern) matches(e endpoint) bool {
	return (e.port == p.port || p.port == 0 && e.hasWebPort()) &&
		(e.host == p.host || p.wildcard && strings.HasSuffix(e.host, p.host))
}

func (p policy) allows(e endpoint) bool {
	return slices.Contains(p.private, e) || slices.ContainsFunc(p.allow, func(pattern pattern) bool { return pattern.matches(e) })
}

// direct is the value of no_proxy: the names of the sandbox's own loopback. It
// cannot say "but for this port", so a name that is listed means the host's on every port.
func (p policy) direct() string {
	names := slices.DeleteFunc([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}, func(name string) bool {
		return slices.ContainsFunc(p.private, func(e endpoint) bool { return e.host == name || strings.HasSuffix(e.host, "."+name) })
	})
	return strings.Join(names, ",")
}
