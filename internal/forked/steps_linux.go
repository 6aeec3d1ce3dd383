package forked

import (
	"encoding/hex"
	"encoding/json"
	"runtime"
	"sync"

	"github.com/cellar/cellar/internal/linux/seccomp"
)

// Step is one thing that a process does to confine itself. The method of its name in the
// guest's Steps carries it out. A descriptor is named by its place among those that come with the plan.
type Step struct {
	Name      string
	arguments []any
}

// NewStep is for the functions that each make one kind of step.
func NewStep(name string, arguments ...any) Step { return Step{name, arguments} }

// MarshalJSON gives the name, and then the arguments.
func (s Step) MarshalJSON() ([]byte, error) {
	return json.Marshal(append([]any{s.Name}, s.arguments...))
}

// MakeLayer fills a folder with the package layer.
func MakeLayer(folder, seenAt, executable string, siteDirs, plainPaths []string) Step {
	return NewStep("layer", folder, seenAt, executable, siteDirs, plainPaths)
}

// Rlimit lowers a limit.
func Rlimit(resource int, soft, hard int64) Step { return NewStep("rlimit", resource, soft, hard) }

// FilterCalls adds a seccomp filter.
func FilterCalls(program []byte) Step { return NewStep("seccomp", hex.EncodeToString(program)) }

// Allowlist returns the steps that hold a supervisor, and all that it starts, to the calls that code may make.
var Allowlist = sync.OnceValue(func() []Step {
	if runtime.GOARCH == "amd64" { // where the supervisor can copy its kernels with their threads
		return []Step{NewStep("lock_ptrace"), FilterCalls(seccomp.Traced())}
	}
	return []Step{FilterCalls(seccomp.Sandbox())}
})

// NewKeyring leaves the host's session keyring.
func NewKeyring() Step { return NewStep("new_keyring") }

// NewSession leaves the template's session and process group.
func NewSession() Step { return NewStep("new_session") }

// CloseDescriptors closes those that came with the plan, and the template's standard streams.
func CloseDescriptors() Step { return NewStep("close_descriptors") }
