package egress

import (
	"net"
	"slices"
	"strconv"
	"strings"
)

// Narrow returns the entries for what both the allowed entries and the one asked for match.
func Narrow(allowed []string, asked string) (both []string, _ error) {
	wanted, err := parsePattern(asked)
	if err != nil {
		return nil, err
	}
	for _, text := range allowed {
		given, err := parsePattern(text)
		if err != nil {
			return nil, err
		}
		common := wanted
		if wanted.coversHosts(given) {
			common = given
		} else if !given.coversHosts(wanted) {
			continue
		}
		// An entry that is asked for without a port keeps the one that is allowed.
		if common.port = given.port; wanted.port != 0 {
			if common.port = wanted.port; given.port != wanted.port && (given.port != 0 || !wanted.hasWebPort()) {
				continue
			}
		}
		both = append(both, common.text())
	}
	slices.Sort(both)
	return slices.Compact(both), nil
}

func (p pattern) coversHosts(other pattern) bool {
	return p.wildcard && strings.HasSuffix(other.host, p.host) || !other.wildcard && other.host == p.host
}

func (p pattern) text() string {
	host := p.host
	if p.wildcard {
		host = "*" + host
	}
	if p.port == 0 {
		return strings.TrimSuffix(net.JoinHostPort(host, ""), ":")
	}
	return net.JoinHostPort(host, strconv.Itoa(int(p.port)))
}
