package cellar

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Spec describes the sandbox to make. The zero value is the safe one: default
// limits, and no network, host variable or host file.
type Spec struct {
	// Environment picks one of the back end's named environments; "" is its default.
	Environment string
	Limits      Limits
	// Env holds variables for cells and commands. Variables that act when a
	// preloaded module is imported belong to the environment instead.
	Env       map[string]string
	Mounts    []Mount
	Network   Network
	Secrets   []Secret
	Functions []Function
	// Metadata is the caller's own, and comes back in [Info].
	Metadata map[string]string
	// NoRecovery turns off the standby that restores variables after a crash.
	NoRecovery bool
	// FreshInterpreter starts kernels anew instead of forking them, so that
	// they share no address layout or hash seed with other sandboxes.
	FreshInterpreter bool
	// StrictMemory gives [StatusOutOfMemory] to code that has been over Limits.Memory,
	// however briefly. Without it, a short excess can pass. It makes cells slower.
	StrictMemory bool
	// Snapshot is the id or name of a snapshot to start from. The sandbox takes its
	// environment, limits, variables and host functions too, where this spec gives
	// none, but never its network, secrets or mounts.
	Snapshot string
	// AutoPause has the sandbox paused instead of ended at its TTL or deadline.
	AutoPause bool

	late *lateCalls // for the functions of a stored spec
}

// Mount shows a host folder or file inside a sandbox.
type Mount struct {
	Host string
	// Guest is an absolute path inside the sandbox.
	Guest    string
	ReadOnly bool
}

// Network says what a sandbox may reach, by HTTP and HTTPS through a proxy on the host.
type Network struct {
	// Allow holds HOST[:PORT], *.example.com or *. Names that resolve to a
	// private or loopback address are refused.
	Allow []string `json:"allow,omitempty"`
	// AllowPrivate holds HOST:PORT entries that may be private or loopback.
	AllowPrivate []string `json:"allow_private,omitempty"`
	// PackageIndex lets pip install from the index that the host is configured with.
	PackageIndex bool `json:"package_index,omitempty"`
	// NPM lets npm install from the registries that the host is configured with.
	NPM bool `json:"npm,omitempty"`
	// Only makes these settings replace the manager's default instead of adding
	// to it. With nothing else set, the sandbox has no network.
	Only bool `json:"only,omitempty"`
}

// Enabled reports whether anything at all may be reached.
func (n Network) Enabled() bool {
	return len(n.Allow) > 0 || len(n.AllowPrivate) > 0 || n.PackageIndex || n.NPM
}

func (n Network) over(base Network) Network {
	if n.Only {
		base = Network{}
	}
	return Network{
		Allow: slices.Concat(base.Allow, n.Allow), AllowPrivate: slices.Concat(base.AllowPrivate, n.AllowPrivate),
		PackageIndex: base.PackageIndex || n.PackageIndex, NPM: base.NPM || n.NPM, Only: base.Only || n.Only,
	}
}

const (
	maxMounts       = 64
	maxVariableSize = 64 << 10 // all of Env, and all of Metadata
)

// over returns s with base filling in what s leaves out. Maps and lists are joined.
func (s Spec) over(base Spec) Spec {
	s.Environment = cmp.Or(s.Environment, base.Environment)
	s.Limits = s.Limits.or(base.Limits)
	s.Env = joinMaps(base.Env, s.Env)
	s.Metadata = joinMaps(base.Metadata, s.Metadata)
	s.Mounts = slices.Concat(base.Mounts, s.Mounts)
	s.Functions = slices.Concat(base.Functions, s.Functions)
	s.Secrets = joinSecrets(base.Secrets, s.Secrets)
	s.Network = s.Network.over(base.Network)
	s.NoRecovery = s.NoRecovery || base.NoRecovery
	s.FreshInterpreter = s.FreshInterpreter || base.FreshInterpreter
	s.AutoPause = s.AutoPause || base.AutoPause
	s.Snapshot, s.late = cmp.Or(s.Snapshot, base.Snapshot), cmp.Or(s.late, base.late)
	s.StrictMemory = s.StrictMemory || base.StrictMemory
	return s
}

func joinMaps(base, top map[string]string) map[string]string {
	if len(base) == 0 {
		return maps.Clone(top)
	}
	joined := maps.Clone(base)
	maps.Copy(joined, top)
	return joined
}

// needs lists the features that s asks for by name.
func (s Spec) needs() []Feature {
	var needs []Feature
	need := func(feature Feature, asked bool) {
		if asked {
			needs = append(needs, feature)
		}
	}
	need(FeatureMemoryLimit, s.Limits.Memory != 0)
	need(FeatureStrictMemory, s.StrictMemory)
	need(FeatureDiskLimit, s.Limits.Disk != 0)
	need(FeatureProcessLimit, s.Limits.Processes != 0)
	need(FeatureCPULimit, s.Limits.CPUs != 0)
	need(FeatureEnv, len(s.Env) > 0)
	need(FeatureMounts, len(s.Mounts) > 0)
	need(FeatureNetwork, s.Network.Enabled())
	need(FeatureSecrets, len(s.Secrets) > 0)
	need(FeatureFunctions, len(s.Functions) > 0)
	need(FeatureSnapshots, s.Snapshot != "" || s.AutoPause)
	return needs
}

// Validate reports what is malformed in s, whatever the back end.
func (s Spec) Validate() error {
	s.Mounts = slices.Clone(s.Mounts)
	return s.normalize()
}

// normalize checks s and makes its mounts' paths absolute and clean.
func (s *Spec) normalize() error {
	if err := s.Limits.validate(); err != nil {
		return err
	}
	if err := validateEnv(s.Env); err != nil {
		return err
	}
	if size := mapSize(s.Metadata); size > maxVariableSize {
		return errorf(ErrInvalid, "metadata is %d bytes: keep it within %d", size, maxVariableSize)
	}
	if err := cmp.Or(validateFunctions(s.Functions), validateSecrets(s.Secrets, s.Env)); err != nil {
		return err
	}
	if len(s.Mounts) > maxMounts {
		return errorf(ErrInvalid, "%d mounts are too many: give at most %d", len(s.Mounts), maxMounts)
	}
	for i := range s.Mounts {
		if err := s.Mounts[i].normalize(); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mount) normalize() error {
	if !path.IsAbs(m.Guest) || path.Clean(m.Guest) == "/" || strings.ContainsRune(m.Guest, 0) {
		return errorf(ErrInvalid, "cannot mount at %q: give an absolute path in the sandbox, such as /data", m.Guest)
	}
	host, err := filepath.Abs(m.Host)
	if err == nil {
		_, err = os.Stat(host)
	}
	if m.Host == "" || err != nil {
		return errorf(ErrInvalid, "cannot mount %q: no such folder or file can be reached on the host; check the path", m.Host)
	}
	m.Host, m.Guest = host, path.Clean(m.Guest)
	return nil
}

func validateEnv(env map[string]string) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return errorf(ErrInvalid, "variable %q is malformed: a name has no = and neither name nor value has a NUL", name)
		}
	}
	if size := mapSize(env); size > maxVariableSize {
		return errorf(ErrInvalid, "variables take %d bytes: keep them within %d, and put larger data in a file", size, maxVariableSize)
	}
	return nil
}

func mapSize(values map[string]string) int {
	size := 0
	for name, value := range values {
		size += len(name) + len(value)
	}
	return size
}
