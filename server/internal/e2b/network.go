package e2b

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	allTraffic = "0.0.0.0/0"
	// maxRules is E2B's own limit on hosts.
	maxRules = 10
)

// egress is the part of a request's network that says what the sandbox reaches.
type egress struct {
	AllowOut []string `json:"allowOut"`
	DenyOut  []string `json:"denyOut"`
	Rules    map[string][]struct {
		Transform struct {
			Headers map[string]string `json:"headers"`
		} `json:"transform"`
	} `json:"rules"`
	AllowInternetAccess *bool `json:"allow_internet_access"`
}

// parseEgress refuses any option that is neither an egress's nor among others.
func parseEgress(network json.RawMessage, others ...string) (asked egress, _ error) {
	var options map[string]json.RawMessage
	for _, value := range []any{&asked, &options} {
		if err := parse(network, value); err != nil {
			return asked, err
		}
	}
	return asked, refuseOthers(options, append(others, "allowOut", "denyOut", "rules")...)
}

// narrow returns the network for a sandbox's spec. A request never gets
// more than the operator allows, and one for less gets that or an error.
func (e egress) narrow(allowed cellar.Network) (cellar.Network, error) {
	deniesAll := slices.Contains(e.DenyOut, allTraffic) || e.AllowInternetAccess != nil && !*e.AllowInternetAccess
	switch {
	case !deniesAll && len(e.DenyOut) == 0:
		return cellar.Network{}, nil
	case !deniesAll && allowed.Enabled():
		return cellar.Network{}, notOffered("denying single addresses", "deny all traffic ("+allTraffic+"), and allow host names")
	}
	narrowed, _, err := allowed.Narrow(cellar.Network{Allow: hostsOf(e.AllowOut)})
	return narrowed, err
}

// secrets makes one of each header in the rules. Its name shows in the library's errors.
func (e egress) secrets() (secrets []cellar.Secret, _ error) {
	if len(e.Rules) > maxRules {
		return nil, api.Invalid.Errorf("there are rules for %d hosts: give at most %d", len(e.Rules), maxRules)
	}
	for _, host := range slices.Sorted(maps.Keys(e.Rules)) {
		for other := range e.Rules {
			// E2B applies only the closest rule, and the proxy would apply both.
			if suffix, wild := strings.CutPrefix(strings.ToLower(other), "*"); wild && other != host && strings.HasSuffix(strings.ToLower(host), suffix) {
				return nil, notOffered("rules whose hosts overlap", fmt.Sprintf("name the hosts of %.80q one by one", other))
			}
		}
		for _, rule := range e.Rules[host] {
			for _, header := range slices.Sorted(maps.Keys(rule.Transform.Headers)) {
				value := rule.Transform.Headers[header]
				if header == "" {
					return nil, api.Invalid.Errorf("a rule's header has no name: give it one")
				} else if strings.Contains(value, "${e2b.") {
					return nil, errSecrets
				}
				name := fmt.Sprintf("rule_%d_%s", len(secrets)+1, strings.ReplaceAll(header, "-", "_"))
				secrets = append(secrets, cellar.Secret{Name: name, Value: value, Hosts: []string{host}, Header: header})
			}
		}
	}
	return secrets, nil
}

// apply puts it in a spec.
func (e egress) apply(spec *cellar.Spec, manager *cellar.Manager) (err error) {
	if spec.Network, err = e.narrow(manager.Spec().Network); err == nil {
		spec.Secrets, err = e.secrets()
	}
	return err
}

// updateNetwork replaces the sandbox's network and its own secrets.
func updateNetwork(c *call) error {
	var body json.RawMessage
	if err := c.decode(web.SmallBody, &body); err != nil {
		return err
	}
	asked, err := parseEgress(body, "allow_internet_access")
	if err != nil {
		return err
	}
	var spec cellar.Spec
	if err := asked.apply(&spec, c.Tenant.Manager); err != nil {
		return err
	} else if isPaused(c.sandbox.Info()) {
		return errPaused
	} else if !c.Tenant.Manager.Capabilities().Has(cellar.FeatureNetwork) {
		return notOffered("changing a live sandbox's network on this back end", "create one with the network that it needs")
	}
	// The secrets go first: they grant no access, and only they can still be found malformed.
	if err := c.sandbox.SetSecrets(c.Ctx, spec.Secrets); err != nil {
		return err
	} else if err := c.sandbox.SetNetwork(c.Ctx, spec.Network); err != nil {
		return err
	}
	return c.NoContent()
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
