package e2b

import (
	"encoding/json"
	"net"
	"slices"
	"strings"

	"github.com/cellar/cellar"
)

const allTraffic = "0.0.0.0/0"

// narrowNetwork returns the network for a sandbox's spec. A request never gets
// more than the operator allows, and one for less gets that or an error.
func narrowNetwork(request *createRequest, allowed cellar.Network) (cellar.Network, error) {
	var rules struct {
		AllowOut []string `json:"allowOut"`
		DenyOut  []string `json:"denyOut"`
	}
	var options map[string]json.RawMessage
	for _, value := range []any{&rules, &options} {
		if err := parse(request.Network, value); err != nil {
			return cellar.Network{}, err
		}
	}
	if err := refuseOthers(options, "allowOut", "denyOut", "allowPublicTraffic"); err != nil {
		return cellar.Network{}, err
	}
	deniesAll := slices.Contains(rules.DenyOut, allTraffic) || request.AllowInternetAccess != nil && !*request.AllowInternetAccess
	switch {
	case !deniesAll && len(rules.DenyOut) == 0:
		return cellar.Network{}, nil
	case !deniesAll && allowed.Enabled():
		return cellar.Network{}, notOffered("denying single addresses", "deny all traffic ("+allTraffic+"), and allow host names")
	}
	return cellar.Network{Only: true, Allow: intersect(allowed.Allow, rules.AllowOut), AllowPrivate: intersect(allowed.AllowPrivate, rules.AllowOut)}, nil
}

// intersect returns what both the operator's HOST[:PORT] patterns and a request's host patterns allow.
func intersect(allowed, asked []string) (both []string) {
	for _, pattern := range allowed {
		host, port, err := net.SplitHostPort(pattern)
		if err != nil {
			host, port = pattern, ""
		}
		host = strings.ToLower(host)
		for _, name := range asked {
			name = strings.TrimSuffix(strings.ToLower(name), "/32")
			switch {
			case name == allTraffic || covers(name, host):
				both = append(both, pattern)
			case strings.ContainsAny(name, "/:") || !covers(host, name): // the proxy knows no ranges
			case port == "":
				both = append(both, name)
			default:
				both = append(both, name+":"+port)
			}
		}
	}
	slices.Sort(both)
	return slices.Compact(both)
}

// covers reports whether every host that the narrow pattern matches, the wide one does too.
func covers(wide, narrow string) bool {
	return wide == "*" || wide == narrow || strings.HasPrefix(wide, "*.") && strings.HasSuffix(narrow, wide[1:])
}
