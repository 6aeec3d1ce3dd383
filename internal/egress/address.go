package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"
)

// reach is what the operator must have listed for an address to be dialled.
type reach int

const (
	public   reach = iota // any pattern that matches
	private               // that very host
	metadata              // that very address: a name's DNS must not be able to lead to cloud credentials
)

type addressRange struct {
	prefix netip.Prefix
	reach  reach
}

// ranges follows IANA's special-purpose registries. The first match counts.
var ranges = sync.OnceValue(func() []addressRange {
	var all []addressRange
	add := func(r reach, prefixes ...string) {
		for _, prefix := range prefixes {
			all = append(all, addressRange{netip.MustParsePrefix(prefix), r})
		}
	}
	add(metadata, "169.254.0.0/16", "fe80::/10") // link-local
	add(metadata, "168.63.129.16/32")            // Azure
	add(metadata, "100.100.100.200/32")          // Alibaba
	add(metadata, "192.0.0.192/32")              // Oracle
	add(metadata, "fd00:ec2::/32")               // AWS
	add(metadata, "fd20:ce::254/128")            // Google

	add(private, "0.0.0.0/8", "127.0.0.0/8")
	add(private, "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
	add(private, "192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15")                                 // protocols, benchmarks
	add(private, "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20") // documentation
	add(private, "224.0.0.0/3")                                                                     // multicast, reserved
	add(private, "2001::/23", "2002::/16")                                                          // Teredo and 6to4 wrap IPv4

	add(public, "0.0.0.0/0", "2000::/3")
	return all
})

// reachOf classifies an address, given the host's own.
func reachOf(address netip.Addr, own []netip.Addr) reach {
	address = address.WithZone("").Unmap()
	if raw := address.As16(); [12]byte(raw[:12]) == [12]byte{1: 0x64, 2: 0xff, 3: 0x9b} { // NAT64
		address = netip.AddrFrom4([4]byte(raw[12:]))
	}
	for _, r := range ranges() {
		if r.prefix.Contains(address) && (r.reach != public || !slices.Contains(own, address)) {
			return r.reach
		}
	}
	return private
}

// interfaceAddresses is asked at each dial, as addresses come and go.
func interfaceAddresses() ([]netip.Addr, error) {
	networks, err := net.InterfaceAddrs()
	var addresses []netip.Addr
	for _, network := range networks {
		if network, ok := network.(*net.IPNet); ok {
			address, _ := netip.AddrFromSlice(network.IP)
			addresses = append(addresses, address.Unmap())
		}
	}
	return addresses, err
}
