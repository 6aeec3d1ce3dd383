package e2b

import (
	"encoding/json"
	"net/netip"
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
	if err := refuseOthers(options, "allowOut", "denyOut", "allowPublicTraffic", "maskRequestHost"); err != nil {
		return cellar.Network{}, err
	}
	deniesAll := slices.Contains(rules.DenyOut, allTraffic) || request.AllowInternetAccess != nil && !*request.AllowInternetAccess
	switch {
	case !deniesAll && len(rules.DenyOut) == 0:
		return cellar.Network{}, nil
	case !deniesAll && allowed.Enabled():
		return cellar.Network{}, notOffered("denying single addresses", "deny all traffic ("+allTraffic+"), and allow host names")
	}
	narrowed, _, err := allowed.Narrow(cellar.Network{Allow: hostsOf(rules.AllowOut)})
	return narrowed, err
}

// hostsOf leaves out address ranges, of which the proxy knows only those that hold every address or one.
func hostsOf(rules []string) (hosts []string) {
	for _, rule := range rules {
		if rule = strings.TrimSuffix(rule, "/32"); rule == allTraffic {
			hosts = append(hosts, "*")
		} else if address, err := netip.ParseAddr(rule); err == nil && address.Is6() {
			hosts = append(hosts, "["+rule+"]")
		} else if !strings.Contains(rule, "/") {
			hosts = append(hosts, rule)
		}
	}
	return hosts
}
