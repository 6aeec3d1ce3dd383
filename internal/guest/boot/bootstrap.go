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
	// OwnPath holds the guest and the package layer, so programs must be able to run from it.
	OwnPath = "/opt/cellar"
)

// BootstrapVariable carries [Bootstrap.Packed] to a guest that starts detached.
const BootstrapVariable = "CELLAR_BOOTSTRAP"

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

	// Detached makes a guest that starts with no host and outlives them all: set
	// [BootstrapVariable] instead of calling Connect, and join it through [Bootstrap.AttachCommand].
	Detached bool
	// TTL ends a guest that has been idle so long, until [client.Instance.KeepTTL] changes it. Zero is never.
	TTL time.Duration
}

func (b Bootstrap) python() string { return cmp.Or(b.Environment.Python, "python3") }
func (b Bootstrap) guest() string  { return b.Root + OwnPath + "/guest" }
func (b Bootstrap) socket() string { return b.Root + OwnPath + "/supervisor" }

// Command returns the command line. If it fails, the last line of its standard error says why.
func (b Bootstrap) Command() []string { return []string{b.python(), "-B", "-c", bootstrapCode} }

// AttachCommand returns a command line whose standard input and output are a
// stream for [client.Connect]. It waits up to five minutes for a guest that is starting.
func (b Bootstrap) AttachCommand() []string {
	const code = `import os, sys, time
sys.path.append(sys.argv.pop(1))
for _ in range(15000):
    try:
        os.stat(sys.argv[1])
        from cellar_guest.attach import main
        sys.exit(main())
    except (FileNotFoundError, ConnectionRefusedError):
        time.sleep(0.02)
sys.exit("the sandbox did not start")`
	return []string{b.python(), "-I", "-S", "-c", code, b.guest(), b.socket()}
}

// Packed returns the guest's source and its plan, as about 50 KiB of base64.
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

func (b Bootstrap) plan() map[string]any {
	layer, home, scratch := b.Root+OwnPath+"/venv", b.Root+HomePath, b.Root+"/tmp"
	variables := map[string]string{"VIRTUAL_ENV": layer, "HOME": home, "TMPDIR": scratch, "USER": "user", "LOGNAME": "user"}
	SetCoreCount(variables, int(min(64, max(2, math.Ceil(b.CPUs)))))
	mounts := make([]string, len(b.Mounts))
	for i, mount := range b.Mounts {
		mounts[i] = mount.Guest
	}
	supervisor := map[string]any{
		"layer": layer, "mounts": mounts, "start_kernel": !b.Fresh, "ttl": b.TTL.Seconds(),
		"roots": map[string]string{".": b.Root + WorkspacePath, "/tmp": scratch, HomePath: home},
	}
	if b.Detached {
		supervisor["listen"] = b.socket()
	}
	return map[string]any{
		"guest": b.guest(), "prefixes": append([]string{}, b.Prefixes...), "preload": b.Environment.Preload, "detached": b.Detached,
		"env": (&Environment{env: b.Environment.Env}).Variables(variables), "supervisor": supervisor, "processes": b.Processes,
	}
}

// Connect sends the guest to a running [Bootstrap.Command] and waits for its
// greeting. The command's standard error must reach log before the stream ends.
func (b Bootstrap) Connect(ctx context.Context, stream io.ReadWriteCloser, log *Log) (*client.Instance, error) {
	packed := b.Packed()
	go func() { _, _ = fmt.Fprintf(stream, "%08x%s", len(packed), packed) }() // a failure shows in Connect, which also ends the wait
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
		return fmt.Errorf("%w: the image has no %s: use one with CPython 3.10 or later, or give its path in the image with --python", cellar.ErrInvalid, b.python())
	}
	if len(b.Prefixes) == 0 { // the back end adds no packages
		failure = strings.Replace(failure, "install it with --with", "install it in the image", 1)
	}
	return fmt.Errorf("cannot start Python: %s", wire.Printable(failure))
}
