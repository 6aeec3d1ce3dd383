package cellar

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cellar/cellar/internal/egress"
)

const (
	maxSecrets, maxSecretHosts   = 256, 64
	minSecretSize, maxSecretSize = 4, 8 << 10
)

// Secret is a value that code can send and cannot see. In the sandbox, the variable
// Name holds a placeholder, which the proxy replaces in the headers of requests to
// Hosts, and it masks the value in their replies. A secret grants no access by
// itself, and plain HTTP gets it only for a host in [Network.AllowPrivate].
type Secret struct {
	Name string
	// Value is 4 to 8,192 printable ASCII characters. It is never stored, so after a
	// restart give it again: in Config.Spec, [Manager.Open] or [Sandbox.SetSecrets].
	Value string `json:"-"`
	// Hosts holds HOST[:PORT] or *.example.com.
	Hosts []string
	// Header, if set, is given the value in every request to Hosts, and there is no variable.
	Header string `json:",omitempty"`

	forgotten bool // it comes from saved state, without its value
}

// String leaves the value out, so that it does not reach a log.
func (s Secret) String() string { return s.Name + "@" + strings.Join(s.Hosts, ",") }

// GoString is [Secret.String].
func (s Secret) GoString() string { return s.String() }

var (
	secretName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`) })
	headerName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9_-]{0,64}$`) })
)

func validateSecrets(secrets []Secret, env map[string]string) error {
	if len(secrets) > maxSecrets {
		return errorf(ErrInvalid, "%d secrets are too many: give at most %d", len(secrets), maxSecrets)
	}
	for i, secret := range secrets {
		fix := ""
		switch size := len(secret.Value); {
		case !secretName().MatchString(secret.Name):
			return errorf(ErrInvalid, "a secret's name is malformed: use up to 128 letters, digits and underscores")
		case slices.ContainsFunc(secrets[:i], func(other Secret) bool { return other.Name == secret.Name }):
			fix = "is given twice: give it once, with all its hosts"
		case len(secret.Hosts) == 0 || len(secret.Hosts) > maxSecretHosts:
			fix = "needs 1 to 64 hosts: name those that may get it"
		case !headerName().MatchString(secret.Header):
			fix = "has a malformed header: use up to 64 letters, digits and dashes"
		case secret.forgotten:
		case size < minSecretSize || size > maxSecretSize || strings.TrimSpace(secret.Value) != secret.Value ||
			strings.ContainsFunc(secret.Value, func(r rune) bool { return r < ' ' || r > '~' }):
			fix = "cannot go in a header: give it 4 to 8,192 printable ASCII characters, with no space at either end"
		}
		for name, value := range env {
			if secret.Header == "" && (name == secret.Name || secret.Value == value && value != "") {
				fix = cmp.Or(fix, "is a plain variable too, which code can read: give it only as a secret")
			}
		}
		if fix != "" {
			return errorf(ErrInvalid, "the secret %s %s", secret.Name, fix)
		}
		for _, host := range secret.Hosts {
			if err := egress.CheckSecretHost(host); err != nil {
				return errorf(ErrInvalid, "the secret %s has the %v", secret.Name, err)
			}
		}
	}
	return nil
}

// joinSecrets lets one of top replace one of base whole, so that it never gets that one's value.
func joinSecrets(base, top []Secret) []Secret {
	if len(base) == 0 {
		return slices.Clone(top)
	}
	return append(slices.DeleteFunc(slices.Clone(base), func(secret Secret) bool {
		return slices.ContainsFunc(top, func(other Secret) bool { return other.Name == secret.Name })
	}), top...)
}

// SetSecrets gives the tenant's sandboxes secrets besides those of Config.Spec. It
// replaces the last call's, for sandboxes that are made or found from now on.
func (m *Manager) SetSecrets(secrets []Secret) error {
	if err := validateSecrets(secrets, m.config.Spec.Env); err != nil {
		return err
	} else if len(secrets) > 0 {
		if err := m.capabilities.require(FeatureSecrets); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.secrets[m.tenant] = slices.Clone(secrets); len(secrets) == 0 {
		delete(m.secrets, m.tenant)
	}
	return nil
}

// defaults is Config.Spec with the tenant's secrets.
func (m *Manager) defaults() Spec {
	spec := m.config.Spec
	m.mu.Lock()
	defer m.mu.Unlock()
	spec.Secrets = joinSecrets(spec.Secrets, m.secrets[m.tenant])
	return spec
}

// SetNetwork replaces the network that the sandbox's own spec gave, and cuts its open connections.
// The manager's default still adds to it, unless Only is set. It takes effect at once, but a
// running cell keeps its old environment variables. The remote back end returns ErrUnsupported.
func (s *Sandbox) SetNetwork(ctx context.Context, network Network) error {
	err := s.changeRequest(ctx, FeatureNetwork, func(ctx context.Context, instance Instance, request *Request) error {
		request.own.Network = network
		next, err := s.manager.request(request.Key, request.own)
		if err != nil {
			return err
		}
		request.own, request.Spec.Network = next.own, next.Spec.Network
		return instance.SetNetwork(ctx, next.Spec.Network, next.own.Network)
	})
	if err != nil {
		return err
	}
	return s.saveSettings(ctx) // or a crash would open what was closed
}

// SetSecrets replaces the secrets that the sandbox's own spec gave. Those of its tenant and of Config.Spec
// stay. It takes effect as [Sandbox.SetNetwork] does. The kubernetes back end returns ErrUnsupported.
func (s *Sandbox) SetSecrets(ctx context.Context, secrets []Secret) error {
	return s.changeRequest(ctx, FeatureSecrets, func(ctx context.Context, instance Instance, request *Request) error {
		request.own.Secrets = secrets
		next, err := s.manager.request(request.Key, request.own)
		if err != nil {
			return err
		}
		request.own, request.Spec.Secrets = next.own, next.Spec.Secrets
		return instance.SetSecrets(ctx, next.Spec.Secrets)
	})
}

// changeRequest keeps what change does to a copy of the sandbox's request, unless it fails.
func (s *Sandbox) changeRequest(ctx context.Context, needed Feature, change func(context.Context, Instance, *Request) error) error {
	if err := s.manager.capabilities.require(needed); err != nil {
		return err
	}
	return s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
		s.networkTurn.Lock()
		defer s.networkTurn.Unlock()
		request := *s.latest()
		if err := change(ctx, instance, &request); err != nil {
			return err
		}
		s.changed.Store(&request)
		return nil
	})
}

// latest returns the sandbox's request, with the network and the secrets that it has now.
func (s *Sandbox) latest() *Request { return cmp.Or(s.changed.Load(), &s.request) }

// remind gives a sandbox from saved state the values of its secrets, if they are among these.
func (s *Sandbox) remind(ctx context.Context, given []Secret) error {
	secrets := s.latest().own.Secrets
	given = slices.DeleteFunc(slices.Clone(given), func(secret Secret) bool {
		return !slices.ContainsFunc(secrets, func(own Secret) bool { return own.forgotten && own.Name == secret.Name })
	})
	if len(given) == 0 {
		return nil
	}
	return s.SetSecrets(ctx, joinSecrets(secrets, given))
}
