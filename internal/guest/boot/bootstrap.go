// Package boot starts a guest: in an image, or on an interpreter of this host.
package boot

import (
	"bytes"
	"cmp"
	"compress/zlib"
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/guest/wire"
)

// The places that a guest in an image writes to.
const (
	WorkspacePath = "/workspace"
	HomePath      = "/home/user"
	// DataPath is a second name for the workspace, where models that were trained on other sandboxes look.
	DataPath = "/mnt/data"
	// OwnPath holds the guest and the package layer, so programs must be able to run from it.
	OwnPath = "/opt/cellar"
)

// plan tells cellar_guest/standalone.py how to start a supervisor.
type plan struct {
	Supervisor wire.Plan `json:"supervisor"`
	// Preload is nil for those of the usual modules that are there.
	Preload []string `json:"preload"`

	// On this host, the package layer is made from these.
	Executable string   `json:"executable,omitempty"`
	SiteDirs   []string `json:"site_dirs,omitempty"`
	PlainPaths []string `json:"plain_paths,omitempty"`

	// In an image, cellar_guest/image.py first sets the sandbox up from these.
	Guest     string            `json:"guest,omitempty"`
	Prefixes  []string          `json:"prefixes,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	Processes int               `json:"processes,omitempty"`
	Detached  bool              `json:"detached,omitempty"`
}

//go:embed bootstrap.py
var bootstrapCode string

// Bootstrap starts a guest in any image that has CPython 3.10 or later, with no
// shell and no shared file system. Run [Bootstrap.Command] as the container's
// first process, with /tmp, [WorkspacePath], [HomePath] and [OwnPath] writable
// and empty, and then call [Bootstrap.Connect] on its standard input and output.
type Bootstrap struct {
	// Environment gives Python, Preload and Env. Its image and packages are the back end's business.
	Environment cellar.Environment
	// Root, if set, is a folder that the writable places are made under, for when they cannot be mounted.
	Root string
	// Prefixes holds folders filled by pip --prefix. Those that exist come before the image's own packages.
	Prefixes []string
	// CPUs is the sandbox's limit, which sizes the thread pools of libraries.
	CPUs float64
	// Processes, if set, becomes an rlimit, which counts all of the machine's processes that have this user id.
	Processes int
	// Mounts are left out of a cell's changed files.
	Mounts []cellar.Mount
	// Fresh is the spec's FreshInterpreter.
	Fresh bool

	// Detached makes a guest that outlives its hosts. Its maker sends it through
	// [Bootstrap.AttachCommand] instead, and others join it through the same command.
	Detached bool
	// TTL ends a guest that has been idle so long, or has waited so long to be sent, until [client.Instance.KeepTTL] changes it.
	// Zero is never.
	TTL time.Duration
}

func (b Bootstrap) python() string { return cmp.Or(b.Environment.Python, "python3") }
func (b Bootstrap) guest() string  { return b.Root + OwnPath + "/guest" }
func (b Bootstrap) socket() string { return b.Root + OwnPath + "/supervisor" }

// Command returns the command line. If it fails, the last line of its standard error says why.
func (b Bootstrap) Command() []string {
	command := []string{b.python(), "-B", "-c", bootstrapCode}
	if b.Detached {
		command = append(command, b.guest()+".packed", fmt.Sprint(b.TTL.Seconds()))
	}
	return command
}

// AttachCommand returns a command line whose standard input and output are a stream to a detached guest:
// for [client.Connect], with [Bootstrap.Send] first if sending is set. It waits up to five minutes for one that is starting.
func (b Bootstrap) AttachCommand(sending bool) []string {
	code, _ := guest.Source.ReadFile("cellar_guest/attach.py") // it is embedded
	command := []string{b.python(), "-I", "-S", "-c", string(code), b.socket()}
	if sending {
		command = append(command, b.guest())
	}
	return command
}

// Packed returns the guest's source and its plan, as base64. It always goes by a stream, so its size has no limit.
func (b Bootstrap) Packed() string {
	files := map[string]string{}
	_ = fs.WalkDir(guest.Source, ".", func(path string, _ fs.DirEntry, _ error) error {
		if content, err := guest.Source.ReadFile(path); err == nil { // a folder has none
			files[path] = string(content)
		}
		return nil
	})
	var packed bytes.Buffer
	compressor := zlib.NewWriter(&packed)
	_ = json.NewEncoder(compressor).Encode([]any{b.plan(), files}) // text and finite numbers, into memory
	_ = compressor.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func (b Bootstrap) plan() plan {
	layer, home, scratch := b.Root+OwnPath+"/venv", b.Root+HomePath, b.Root+"/tmp"
	variables := map[string]string{"VIRTUAL_ENV": layer, "HOME": home, "TMPDIR": scratch, "USER": "user", "LOGNAME": "user"}
	SetCoreCount(variables, int(min(64, max(2, math.Ceil(b.CPUs)))))
	supervisor := wire.Plan{
		Layer: layer, Mounts: wire.MountPoints(b.Mounts), StartKernel: !b.Fresh, TTL: b.TTL.Seconds(), SharedMemory: b.Root == "",
		Roots: map[string]string{".": b.Root + WorkspacePath, "/tmp": scratch, HomePath: home},
	}
	if b.Detached {
		supervisor.Listen = b.socket()
	}
	return plan{
		Supervisor: supervisor, Preload: b.Environment.Preload, Guest: b.guest(), Prefixes: b.Prefixes,
		Env: (&Environment{env: b.Environment.Env}).Variables(variables), Processes: b.Processes, Detached: b.Detached,
	}
}

// Send writes the guest to a stream. A failure shows in [client.Connect], which also ends a write that waits.
func (b Bootstrap) Send(stream io.Writer) {
	packed := b.Packed()
	_, _ = fmt.Fprintf(stream, "%08x%s", len(packed), packed)
}

// Connect sends the guest to a running [Bootstrap.Command] and waits for its
// greeting. The command's standard error must reach log before the stream ends.
func (b Bootstrap) Connect(ctx context.Context, stream io.ReadWriteCloser, log *Log) (*client.Instance, error) {
	go b.Send(stream)
	instance, err := client.Connect(ctx, stream)
	if errors.Is(err, cellar.ErrLost) {
		return nil, b.Explain(log.LastLine())
	}
	return instance, err
}

// Explain words what a runtime or the command said when the guest failed to start.
func (b Bootstrap) Explain(failure string) error {
	lower := strings.ToLower(failure)
	missing := strings.Contains(lower, "not found") || strings.Contains(lower, "no such file") || strings.Contains(lower, "error finding executable")
	if missing && strings.Contains(failure, b.python()) && (strings.Contains(lower, "exec") || strings.Contains(lower, "failed to load")) {
		return fmt.Errorf("%w: the image has no %s: use one with CPython 3.10 or later, or give its path in the image with Environment.Python", cellar.ErrInvalid, b.python())
	}
	if len(b.Prefixes) == 0 { // the back end adds no packages
		failure = strings.Replace(failure, "install it with Environment.Packages", "install it in the image", 1)
	}
	return fmt.Errorf("cannot start Python: %s", wire.Printable(failure))
}
