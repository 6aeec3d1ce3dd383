package tenancy

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

// Entry is what the operator says of one tenant. Artifacts and Operator count only when it is first listed.
type Entry struct {
	Name               string
	Tokens, Identities []string
	Quota              int
	Share              cellar.Share
	Secrets            []cellar.Secret
	Artifacts          agent.ArtifactStore
	Operator           bool
}

// Directory finds tenants by token or identity. They can be replaced while requests arrive.
type Directory struct {
	Manager      *cellar.Manager
	Environments []string

	current atomic.Pointer[listing]

	mu sync.Mutex
	// known has those that are no longer listed too, as their sandboxes live on and they may come back.
	known map[string]*Tenant
}

// listing maps credentials to the names of tenants. It never changes.
type listing struct {
	// Looking up a hash takes no longer for a token that is nearly right.
	byToken    map[[sha256.Size]byte]string
	byIdentity map[string]string
	passKeys   map[string]passKey
	tenants    map[string]*Tenant
}

// Replace makes these the tenants. If it fails, nothing has changed.
func (d *Directory) Replace(entries []Entry) error {
	next := &listing{map[[sha256.Size]byte]string{}, map[string]string{}, map[string]passKey{}, map[string]*Tenant{}}
	for _, entry := range entries {
		if err := next.add(entry); err != nil {
			return err
		} else if err := (cellar.Spec{Secrets: entry.Secrets, Env: d.Manager.Spec().Env}).Validate(); err != nil {
			return fmt.Errorf("tenant %q: %w", entry.Name, err)
		} else if len(entry.Secrets) > 0 && !d.Manager.Capabilities().Has(cellar.FeatureSecrets) {
			return fmt.Errorf("tenant %q has secrets, which this back end does not offer: remove them, or use another", entry.Name)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, entry := range entries {
		tenant := d.tenant(entry)
		tenant.Toolbox.quota.Store(int64(entry.Quota))
		d.Manager.Tenant(entry.Name, cmp.Or(entry.Quota, -1)).SetShare(entry.Share)
		_ = tenant.Manager.SetSecrets(entry.Secrets) // they have been checked
		next.tenants[entry.Name] = tenant
	}
	d.current.Store(next)
	return nil
}

// tenant needs mu.
func (d *Directory) tenant(entry Entry) *Tenant {
	if tenant := d.known[entry.Name]; tenant != nil {
		return tenant
	}
	tenant := &Tenant{
		Name: entry.Name, Manager: d.Manager.Tenant(entry.Name, 0), Environments: slices.Sorted(slices.Values(d.Environments)),
		Artifacts: entry.Artifacts, Operator: entry.Operator,
	}
	if !entry.Operator {
		tenant.Ceiling = d.Manager.Spec().Limits
	}
	tenant.Manager.Revise(tenant.revise)
	tenant.Toolbox = NewToolbox(tenant.Manager)
	if d.known == nil {
		d.known = map[string]*Tenant{}
	}
	d.known[entry.Name] = tenant
	return tenant
}

func (l *listing) add(entry Entry) error {
	name := entry.Name
	switch _, twice := l.tenants[name]; {
	case twice:
		return fmt.Errorf("tenant %q is given twice: rename one, or give one tenant both tokens", name)
	case entry.Quota < 0:
		return fmt.Errorf("tenant %q has a negative quota: give a number of sandboxes, or 0 for no quota", name)
	case entry.Share.Memory < 0 || entry.Share.Disk < 0:
		return fmt.Errorf("tenant %q has a negative share: give a size, or 0 for an equal part", name)
	case len(entry.Tokens)+len(entry.Identities) == 0:
		return fmt.Errorf("tenant %q has no token: give it one", name)
	}
	l.tenants[name] = nil
	for _, token := range entry.Tokens {
		if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return fmt.Errorf("a token of tenant %q is empty or malformed: use printable ASCII without spaces", name)
		}
		hash := sha256.Sum256([]byte(token))
		if other, taken := l.byToken[hash]; taken {
			return fmt.Errorf("tenants %q and %q have the same token: give each its own", other, name)
		}
		keyName, secret := passKeyOf(token)
		l.byToken[hash], l.passKeys[keyName] = name, passKey{secret, name}
	}
	for _, identity := range entry.Identities {
		if other, taken := l.byIdentity[identity]; identity == "" {
			return fmt.Errorf("tenant %q has an empty identity: remove it", name)
		} else if taken && other != name {
			return fmt.Errorf("tenants %q and %q both have the identity %q: give it to one", other, name, identity)
		}
		l.byIdentity[identity] = name
	}
	return nil
}

// Lookup returns the token's tenant, or nil.
func (d *Directory) Lookup(token string) *Tenant {
	l := d.current.Load()
	if name, ok := l.byToken[sha256.Sum256([]byte(token))]; ok {
		return l.tenants[name]
	}
	return nil
}

// Identify returns the tenant that has this identity, or nil.
func (d *Directory) Identify(identity string) *Tenant {
	l := d.current.Load()
	if name, ok := l.byIdentity[identity]; ok {
		return l.tenants[name]
	}
	return nil
}

// Len counts the tenants that are listed.
func (d *Directory) Len() int { return len(d.current.Load().tenants) }

// All returns every tenant that has been listed, in no order.
func (d *Directory) All() []*Tenant {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Values(d.known))
}

// Listed returns the tenants that are listed now, in no order.
func (d *Directory) Listed() []*Tenant { return slices.Collect(maps.Values(d.current.Load().tenants)) }
