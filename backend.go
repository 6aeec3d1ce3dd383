package cellar

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"maps"
	"net"
	"slices"
	"time"
)

// Backend is where sandboxes live. Programs pass one to [NewManager] and call
// it no further. The manager does the queueing, deadlines, truncation, TTLs and
// hints, and checks every argument before a back end sees it. Package
// cellartest has the suite that a back end must pass.
//
// This interface never gains a method: new abilities come as optional interfaces
// like [Warmer], and a new field of [Request] or [Execution] that a back end
// would have to act on is set only if it declares a new [Feature].
//
// All methods of a Backend and an [Instance] may be called concurrently.
type Backend interface {
	// Capabilities is constant for the life of the back end.
	Capabilities() Capabilities
	// Create makes a sandbox. The context bounds the making, not the sandbox.
	Create(ctx context.Context, request Request) (Instance, error)
	// Close releases the back end. Its instances are closed or detached first.
	Close() error
}

// Warmer is a [Backend] that can get ready for sandboxes before they are asked for.
type Warmer interface {
	// Warm returns when a Create with a like request will be quick.
	Warm(ctx context.Context, request Request) error
}

// Finder is a [Backend] whose sandboxes outlive the process that made them and
// end at their own TTL. The manager detaches from them instead of closing them
// when it shuts down or has not used them for their TTL.
//
// When two processes race to Create one key, both must get the same sandbox.
type Finder interface {
	// Find attaches to the tenant's sandbox with the query's ID or, if that is
	// empty, its Key. It returns ErrNotFound, or ErrExpired or ErrLost if it
	// can tell. The query's Spec is the manager's default, for what cannot be
	// stored, such as host functions.
	Find(ctx context.Context, query Request) (Instance, Info, error)
	// List describes the tenant's live sandboxes.
	List(ctx context.Context, tenant string) ([]Info, error)
}

// Request asks a [Backend] for a sandbox.
type Request struct {
	// ID is a new, random id of lower-case letters and digits.
	ID     string
	Key    string
	Tenant string
	// Spec has every limit filled in.
	Spec Spec
	// Asked holds only the limits that the caller set.
	Asked Limits
	// Workspace, if set, is a host folder to use as the workspace.
	Workspace string
	// OneCell says that the sandbox will be closed after its first cell.
	OneCell bool
	// Restoring says that its first call will be [Instance.Restore], which replaces any kernel.
	Restoring bool
	// Logger is the manager's, for failures that have no caller to tell. It may be nil.
	Logger *slog.Logger
	// Keeping is for a [Snapshotter].
	Keeping Keeping

	own Spec // the caller's, without the defaults
}

// OwnsSecret reports whether the named secret came from the sandbox's own spec, and not from [Config.Spec] or
// [Manager.SetSecrets]. A [Finder] stores this, so that it never gives a sandbox another's value of the same name.
func (r Request) OwnsSecret(name string) bool {
	for _, secret := range r.own.Secrets {
		if secret.Name == name {
			return true
		}
	}
	return false
}

func (r Request) log() *slog.Logger { return cmp.Or(r.Logger, discardLog) }

var discardLog = slog.New(slog.DiscardHandler)

// FileReader is the part of a [Sandbox] or an [Instance] that reads files.
type FileReader interface {
	ReadFile(ctx context.Context, path string) (io.ReadCloser, error)
	ListFiles(ctx context.Context, path string, depth int) ([]FileInfo, error)
	StatFile(ctx context.Context, path string) (FileInfo, error)
}

// Peeker is an [Instance] that keeps its own TTL, and can be read without restarting that.
type Peeker interface {
	Peek() FileReader
}

// Instance is a back end's side of one sandbox. It must embed
// [UnsupportedInstance], since this interface gains methods, and implement what
// [Capabilities] declares. Once the sandbox is gone, methods return ErrLost,
// ErrExpired or ErrClosed.
//
// Paths are clean, and either relative to the workspace ("." for itself) or
// absolute below /tmp or /home/user. No link in them may be followed.
type Instance interface {
	// ID is the sandbox's id if it is not the one requested, else "".
	ID() string
	// Err is non-nil once the sandbox is known to be gone. It does not block.
	Err() error

	// Execute runs a cell or a command. When ctx ends it stops the code, by
	// force after a short grace, and returns StatusCancelled with no error; if
	// that takes 15 s, the manager closes the instance. An error means that the
	// code did not start; a sandbox that dies under it gives StatusCrashed.
	Execute(ctx context.Context, execution Execution) (*Result, error)
	// Control acts on a kernel.
	Control(ctx context.Context, kernel string, action KernelAction) error
	// Signal sends a signal other than SIGKILL to a background command's process
	// group. It does nothing if that command has ended.
	Signal(ctx context.Context, pid int, signal Signal) error
	// Resize changes the size of a background command's terminal. It does nothing if that command has ended.
	Resize(ctx context.Context, pid int, size TerminalSize) error
	// Dial connects to a port on the sandbox's loopback, or returns ErrPortClosed.
	// The context bounds only the connecting. The connection should have CloseWrite.
	Dial(ctx context.Context, port int) (net.Conn, error)
	// Inspect and Usage do not count as use.
	Inspect(ctx context.Context) (Runtime, error)
	Usage(ctx context.Context) (Usage, error)

	// WriteFile makes missing folders, and leaves an old file whole if it fails.
	WriteFile(ctx context.Context, path string, content io.Reader) error
	// ReadFile opens a regular file. The context covers the reading too.
	ReadFile(ctx context.Context, path string) (io.ReadCloser, error)
	// ListFiles describes a folder's entries down to depth levels, sorted by path.
	ListFiles(ctx context.Context, path string, depth int) ([]FileInfo, error)
	// StatFile describes the path itself.
	StatFile(ctx context.Context, path string) (FileInfo, error)
	// MakeDir makes a folder and those above it. If the path is taken, it returns fs.ErrExist.
	MakeDir(ctx context.Context, path string) error
	// MoveFile is [Sandbox.MoveFile]. Neither path is a root, or below the other.
	MoveFile(ctx context.Context, from, to string) error
	// RemoveFile removes a file, a link, or a folder with its contents.
	RemoveFile(ctx context.Context, path string) error
	// Watch, Changes and Unwatch are those of [Sandbox]. An id is up to 64 lower-case letters and digits.
	Watch(ctx context.Context, path string, recursive bool) (id string, err error)
	Changes(ctx context.Context, id string, wait time.Duration) ([]Change, error)
	Unwatch(ctx context.Context, id string) error

	// Save captures the kernels and the writable files at one moment. Until it
	// first calls parts, only reads and background commands are in progress. If it fails, the instance is as it was.
	Save(ctx context.Context, parts PartWriter) (Saved, error)
	// Restore makes an instance that has run no code what was saved, and names what it could not bring back.
	Restore(ctx context.Context, saved Saved, parts PartReader) (missing []string, err error)
	// Freeze follows a Save. It ends the kernels, and holds the commands still in memory.
	Freeze(ctx context.Context) error
	// Thaw undoes Freeze: the kernels come back from that save, and the commands go on.
	Thaw(ctx context.Context, saved Saved, parts PartReader) (missing []string, err error)

	// SetNetwork replaces the spec's network, and own replaces [Keeping.Network]. If it fails, nothing has changed.
	SetNetwork(ctx context.Context, network, own Network) error
	// SetSecrets replaces the spec's secrets. If it fails, nothing has changed.
	SetSecrets(ctx context.Context, secrets []Secret) error
	// Renew restarts a TTL that the sandbox keeps itself, with a new length.
	Renew(ctx context.Context, ttl time.Duration) error
	// Reset empties the sandbox. If it is unsupported, the manager closes the
	// instance and creates another with the same id.
	Reset(ctx context.Context) error
	// Detach lets go of a [Finder]'s sandbox and leaves it running.
	Detach()
	// Close destroys the sandbox, and makes calls in progress return.
	Close(ctx context.Context) error

	mustEmbedUnsupportedInstance()
}

// Execution is a cell or a command for an [Instance] to run.
type Execution struct {
	// Code is a cell, or a command line if Shell is set.
	Code  string
	Shell bool
	// Kernel names the kernel, which is started on first use. With FeatureLanguages, it may be LANGUAGE:NAME.
	Kernel string
	// Env holds variables for this execution alone.
	Env map[string]string
	// Dir is a command's folder: clean, and relative to the workspace or absolute. "" is the workspace.
	Dir string
	// Stdin is a command's input; nil is empty. A failed read is not its end.
	Stdin io.Reader
	// Terminal is from [WithTerminal], and Session from [WithSession].
	Terminal *TerminalSize
	Session  string
	// Timeout is the time left on ctx, for services that want to be told. It is 0 if there is no limit.
	Timeout time.Duration
	// Output takes output as it comes, in any pieces, one call at a time and
	// never after Execute returns. A back end that cannot stream puts Stdout,
	// Stderr, Text and Displays in its result instead.
	Output func(Output)
	// Live says that a caller is listening to Output.
	Live bool
	// Started is set for a background command, and takes its pid before any output.
	Started func(pid int)
	// KernelDir and JSONForms are from [WithKernelDir] and [WithJSONForms].
	KernelDir string
	JSONForms bool
	// Trial is set for a test case, which has Shell set too.
	Trial *Trial
	// Reserve, if set, reports whether size more bytes of displays may be held.
	// A back end that asks it before reading one counts those refused as dropped.
	Reserve func(size int64) bool
}

// Background reports whether this is a [Process]. Such a command is killed at
// once when its context ends, does not count as use, and reports no files.
func (e Execution) Background() bool { return e.Started != nil }

// KernelAction is something that [Instance.Control] does to a kernel.
type KernelAction string

// The actions on a kernel. See the methods of [Kernel].
const (
	KernelInterrupt  KernelAction = "interrupt"
	KernelCheckpoint KernelAction = "checkpoint"
	KernelRestart    KernelAction = "restart"
	KernelClose      KernelAction = "close"
)

// Feature is something that a back end can do or enforce.
type Feature string

// The features that back ends declare.
const (
	FeatureIsolation      Feature = "isolation"       // code cannot reach the host's files, variables or network
	FeatureState          Feature = "state"           // variables last between cells
	FeatureKernels        Feature = "kernels"         // several kernels in one sandbox
	FeatureLanguages      Feature = "languages"       // WithLanguage
	FeatureStreaming      Feature = "streaming"       // output arrives while code runs
	FeatureInterrupt      Feature = "interrupt"       // a timeout keeps the output and the variables
	FeatureShell          Feature = "shell"           // shell commands
	FeatureStdin          Feature = "stdin"           // input for shell commands
	FeatureBackground     Feature = "background"      // Sandbox.Start
	FeatureSignals        Feature = "signals"         // Process.Signal
	FeatureTerminals      Feature = "terminals"       // WithTerminal
	FeatureShellSessions  Feature = "shell_sessions"  // WithSession
	FeaturePorts          Feature = "ports"           // Sandbox.Dial
	FeatureKernelOptions  Feature = "kernel_options"  // WithKernelDir and WithJSONForms
	FeatureSnapshots      Feature = "snapshots"       // and forks, rollbacks and pauses
	FeatureTrials         Feature = "trials"          // Manager.Judge
	FeatureFiles          Feature = "files"           // files in and out
	FeatureWatching       Feature = "watching"        // Sandbox.Watch
	FeatureEnv            Feature = "env"             // Spec.Env and WithEnv
	FeaturePackages       Feature = "packages"        // Environment.Packages
	FeatureMounts         Feature = "mounts"          // Spec.Mounts
	FeatureWorkspaces     Feature = "workspaces"      // Config.WorkspaceDir
	FeatureNetwork        Feature = "network"         // Spec.Network
	FeatureSecrets        Feature = "secrets"         // Spec.Secrets
	FeatureFunctions      Feature = "functions"       // Spec.Functions
	FeatureRecovery       Feature = "recovery"        // variables survive a crash
	FeatureMemoryRecovery Feature = "memory_recovery" // and the memory limit
	FeatureMemoryLimit    Feature = "memory_limit"
	FeatureStrictMemory   Feature = "strict_memory" // Spec.StrictMemory
	FeatureDiskLimit      Feature = "disk_limit"
	FeatureProcessLimit   Feature = "process_limit"
	FeatureCPULimit       Feature = "cpu_limit"
)

// AllFeatures lists every feature that a back end could declare.
func AllFeatures() []Feature {
	return []Feature{
		FeatureIsolation, FeatureState, FeatureKernels, FeatureLanguages, FeatureWatching, FeatureStreaming,
		FeatureTerminals, FeatureShellSessions, FeaturePorts,
		FeatureInterrupt, FeatureShell, FeatureStdin, FeatureBackground, FeatureFiles, FeatureEnv,
		FeaturePackages, FeatureMounts, FeatureWorkspaces, FeatureTrials, FeatureNetwork, FeatureSecrets, FeatureFunctions,
		FeatureRecovery, FeatureMemoryRecovery, FeatureMemoryLimit, FeatureStrictMemory, FeatureDiskLimit,
		FeatureProcessLimit, FeatureCPULimit, FeatureSignals, FeatureKernelOptions, FeatureSnapshots,
	}
}

// Capabilities says what a back end is and can do.
type Capabilities struct {
	Name     string    `json:"name"`
	Features []Feature `json:"features"`
	// Notes says, for some features, how they are enforced here, or why they
	// are missing and how to get them.
	Notes map[Feature]string `json:"notes,omitempty"`
	// Network is what every sandbox may reach whatever its spec, because that
	// was settled elsewhere. The manager adds it to each [Spec].
	Network Network `json:"network,omitzero"`
	// OpenNetwork says that someone else decides what code may reach, whatever the features.
	OpenNetwork bool `json:"open_network,omitempty"`
	// Limits replaces [DefaultLimits] where those were settled elsewhere too.
	Limits Limits `json:"-"`
	// Packages has the Environment.Packages of each environment, by its name. The default one's is "".
	Packages map[string][]string `json:"packages,omitempty"`
	// Doubts, if set, returns the declared features that the back end has found
	// to be unenforced here, or has yet to confirm, with the reasons. It does not block.
	Doubts func() map[Feature]string `json:"-"`
}

// Has reports whether the back end declares the feature.
func (c Capabilities) Has(feature Feature) bool { return slices.Contains(c.Features, feature) }

// ClosesNetwork reports whether code reaches only what [Spec.Network] allows.
// That can hold without [FeatureIsolation], where the host's files are readable.
func (c Capabilities) ClosesNetwork() bool {
	return !c.OpenNetwork && (c.Has(FeatureIsolation) || c.Has(FeatureNetwork))
}

// require refuses, by name, the first feature that the back end lacks.
func (c Capabilities) require(features ...Feature) error {
	for _, feature := range features {
		if !c.Has(feature) {
			fix := cmp.Or(c.Notes[feature], "do without it, or use another back end")
			return errorf(ErrUnsupported, "the %s back end does not offer %q here: %s", c.Name, feature, fix)
		}
	}
	return nil
}

// Unenforced lists the default limits that the back end cannot hold a sandbox to,
// and the features that it has doubts about.
func (c Capabilities) Unenforced() []Feature {
	limits := []Feature{FeatureMemoryLimit, FeatureDiskLimit, FeatureProcessLimit, FeatureCPULimit}
	unenforced := slices.DeleteFunc(limits, c.Has)
	if c.Doubts != nil {
		unenforced = append(unenforced, slices.Sorted(maps.Keys(c.Doubts()))...)
	}
	return unenforced
}
