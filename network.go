package cellar

import (
	"cmp"
	"slices"

	"github.com/cellar/cellar/internal/egress"
)

// maxNarrowing bounds the entries that [Network.Narrow] is asked for.
const maxNarrowing = 256

// Narrow returns the part of asked that n allows, with Only set. A host in either of asked's lists may
// match either of n's, and a host without a port gets the ports that n allows it.
// outside lists what was asked for and not allowed: hosts, "package_index" or "npm".
func (n Network) Narrow(asked Network) (narrowed Network, outside []string, _ error) {
	entries := slices.Concat(asked.Allow, asked.AllowPrivate)
	if len(entries) > maxNarrowing {
		return Network{}, nil, errorf(ErrInvalid, "%d hosts are too many: give at most %d", len(entries), maxNarrowing)
	}
	narrowed = Network{Only: true, PackageIndex: n.PackageIndex && asked.PackageIndex, NPM: n.NPM && asked.NPM}
	if asked.PackageIndex && !n.PackageIndex {
		outside = append(outside, "package_index")
	}
	if asked.NPM && !n.NPM {
		outside = append(outside, "npm")
	}
	for _, entry := range entries {
		public, err := egress.Narrow(n.Allow, entry)
		private, privateErr := egress.Narrow(n.AllowPrivate, entry)
		if err = cmp.Or(err, privateErr); err != nil {
			return Network{}, nil, errorf(ErrInvalid, "cannot allow %.80q: %v; write it like api.example.com, api.example.com:8443 or *.example.com", entry, err)
		} else if len(public)+len(private) == 0 {
			outside = append(outside, entry)
		}
		narrowed.Allow, narrowed.AllowPrivate = append(narrowed.Allow, public...), append(narrowed.AllowPrivate, private...)
	}
	slices.Sort(narrowed.Allow)
	slices.Sort(narrowed.AllowPrivate)
	narrowed.Allow, narrowed.AllowPrivate = slices.Compact(narrowed.Allow), slices.Compact(narrowed.AllowPrivate)
	return narrowed, outside, nil
}
