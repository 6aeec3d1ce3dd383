package profile

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/cellar/cellar"
)

const (
	timeLimit = 30 * time.Second
	maxReply  = 4 << 20
)

// command runs the first line of its input as Python. It leaves the workspace
// first, so that no file there can be imported. A command, unlike a cell,
// touches no kernel and uses up no notice that is meant for the user's next cell.
const command = `set -- "$PWD"; cd / && exec python3 -B -c 'import json, sys; exec(json.loads(sys.stdin.buffer.readline()))' "$1"`

// cell does the same in a kernel of its own, where a service lets code start no process.
const cell = `import base64, io, json, os, sys
sys.stdin, sys.argv = io.TextIOWrapper(io.BytesIO(base64.b64decode(%q))), ["", os.getcwd()]
exec(json.loads(sys.stdin.buffer.readline()))`

//go:embed profiler/*.py
var sources embed.FS

// ErrUnreadable means that a file is empty, damaged or not data.
var ErrUnreadable = errors.New("cannot be profiled")

// Describe profiles a file in the sandbox's workspace, within 30 seconds. It
// needs a back end with a shell that takes input, or kernels. If the sandbox has no reader
// for the format, the profile has only a note that says so.
func Describe(ctx context.Context, sandbox *cellar.Sandbox, path string) (*Profile, error) {
	entries, err := sandbox.ListFiles(ctx, path, 1)
	if err != nil {
		return nil, err
	}
	if len(entries) != 1 || entries[0].Type != cellar.TypeFile || !isEntryOf(path, entries[0]) {
		return nil, unreadable(path, "it is not a regular file")
	}
	path = entries[0].Path
	input, err := program(path)
	if err != nil {
		return nil, err
	}
	// The result's own stdout is cut at a limit that the caller may have set low.
	var reply []byte
	options := []cellar.Option{cellar.WithTimeout(timeLimit), cellar.WithOutput(func(output cellar.Output) {
		if output.Kind == cellar.OutputStdout && len(reply) <= maxReply {
			reply = append(reply, output.Text...)
		}
	})}
	result, err := sandbox.Shell(ctx, command, append(options, cellar.WithStdin(bytes.NewReader(input.Bytes())))...)
	if errors.Is(err, cellar.ErrUnsupported) {
		kernel := sandbox.Kernel("cellar-profiler")
		defer func() { _ = kernel.Close(ctx) }()
		result, err = kernel.Run(ctx, fmt.Sprintf(cell, base64.StdEncoding.EncodeToString(input.Bytes())), options...)
	}
	switch {
	case err != nil:
		return nil, err
	case result.Status == cellar.StatusOK:
		return parseReply(path, reply)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case result.Status == cellar.StatusTimeout:
		return nil, unreadable(path, fmt.Sprintf("reading it took over %v: describe a part of it", timeLimit))
	case result.Status == cellar.StatusOutOfMemory:
		return nil, unreadable(path, "reading it ran out of memory: raise the memory limit")
	}
	stderr := strings.TrimSpace(result.Stderr)
	cause := cmp.Or(stderr[strings.LastIndexByte(stderr, '\n')+1:], result.Hint)
	return nil, fmt.Errorf("the profiler failed on %q (%s): %s", path, result.Status, line(cause))
}

// isEntryOf tells a file's own entry from the only entry of a folder.
func isEntryOf(name string, entry cellar.FileInfo) bool {
	return entry.Path == strings.TrimPrefix(path.Clean(name), "/workspace/")
}

func unreadable(path, why string) error {
	return fmt.Errorf("%q %w: %s", path, ErrUnreadable, line(why))
}

// program is the input of command: the loader's source, then the request.
func program(file string) (*bytes.Buffer, error) {
	entries, err := fs.ReadDir(sources, "profiler")
	if err != nil {
		return nil, err
	}
	modules := map[string]string{}
	for _, entry := range entries {
		source, err := sources.ReadFile("profiler/" + entry.Name())
		if err != nil {
			return nil, err
		}
		modules[strings.TrimSuffix(entry.Name(), ".py")] = string(source)
	}
	var input bytes.Buffer
	encoder := json.NewEncoder(&input)
	return &input, errors.Join(encoder.Encode(modules["boot"]), encoder.Encode(map[string]any{"path": file, "modules": modules}))
}
