package boot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/cellar/cellar/internal/disk/folder"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/guest/wire"
)

const (
	localStartTimeout = 5 * time.Minute
	// localExitTimeout is how long a supervisor has to end its processes.
	localExitTimeout = 5 * time.Second
)

// Process is a guest that runs on this host with no isolation.
type Process struct {
	*client.Instance
	// Address is where further hosts can attach, if the guest listens.
	Address string
	folder  string
	command *exec.Cmd
	exited  chan struct{}
}

// LocalOptions changes how [StartLocal] runs a guest.
type LocalOptions struct {
	// Workspace is a folder to use instead of a temporary one.
	Workspace string
	// Listen makes the guest outlive its connection, until its own TTL or Close.
	Listen bool
}

// StartLocal starts a guest in a temporary folder, which it removes when it ends.
func StartLocal(ctx context.Context, environment *Environment, guestFolder string, options LocalOptions) (*Process, error) {
	top, err := os.MkdirTemp("", "cellar-")
	if err != nil {
		return nil, err
	}
	p := &Process{folder: top, exited: make(chan struct{})}
	if err := p.start(ctx, environment, guestFolder, options); err != nil {
		return nil, errors.Join(err, p.Close(ctx))
	}
	return p, nil
}

func (p *Process) start(ctx context.Context, environment *Environment, guestFolder string, options LocalOptions) error {
	top, err := filepath.EvalSymlinks(p.folder) // as the guest will see it
	if err != nil {
		return err
	}
	layer := top + "/venv"
	roots := map[string]string{".": cmp.Or(options.Workspace, top+"/workspace"), "/tmp": top + "/tmp", "/home/user": top + "/home"}
	for _, root := range roots {
		if err := os.MkdirAll(root, 0o700); err != nil {
			return err
		}
	}
	if options.Listen {
		p.Address = top + "/supervisor"
	}
	plainPaths := []string{guestFolder}
	if environment.PipWheel != "" {
		plainPaths = append(plainPaths, environment.PipWheel)
	}
	plan, err := json.Marshal(plan{
		Preload: environment.Preload, Executable: environment.Executable, SiteDirs: environment.SiteDirs, PlainPaths: plainPaths,
		Supervisor: wire.Plan{Layer: layer, Roots: roots, Remove: top, Listen: p.Address},
	})
	if err != nil {
		return err
	}

	command := exec.Command(environment.Executable, guest.Arguments(guestFolder, "standalone", "prepare", string(plan))...)
	path := append(append([]string{layer + "/bin"}, environment.BinDirs...), os.Getenv("PATH"))
	for name, value := range environment.Variables(map[string]string{
		"PATH": strings.Join(path, ":"), "VIRTUAL_ENV": layer, "HOME": roots["/home/user"], "TMPDIR": roots["/tmp"],
	}) {
		command.Env = append(command.Env, name+"="+value)
	}
	var log Log
	command.Dir, command.Stderr, command.WaitDelay = top, &log, time.Second
	DetachFromTerminal(command)
	stream, err := StartPiped(command)
	if err != nil {
		return fmt.Errorf("cannot start Python: %w", err)
	}
	p.command = command
	go func() {
		_ = command.Wait()
		close(p.exited)
	}()
	ctx, cancel := context.WithTimeout(ctx, localStartTimeout)
	defer cancel()
	if p.Instance, err = client.Connect(ctx, stream); err != nil && ctx.Err() == nil {
		p.stop()
		return fmt.Errorf("cannot start Python: %s", log.LastLine())
	}
	return err
}

// Close ends the guest with its processes, and removes its folder.
func (p *Process) Close(context.Context) error {
	if p.Instance != nil {
		if p.Address != "" {
			ctx, cancel := context.WithTimeout(context.Background(), localExitTimeout)
			_ = p.KeepTTL(ctx, time.Nanosecond)
			cancel()
		}
		p.Detach()
	}
	p.stop()
	return folder.Remove(p.folder)
}

func (p *Process) stop() {
	if p.command == nil {
		return
	}
	select {
	case <-p.exited:
	case <-time.After(localExitTimeout):
		_ = p.command.Process.Kill()
		<-p.exited
	}
}

// StartPiped starts a command, and returns its standard input and output as one stream.
func StartPiped(command *exec.Cmd) (io.ReadWriteCloser, error) {
	stdin, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = stdin.Close() }()
	reader, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, writer.Close())
	}
	defer func() { _ = stdout.Close() }()
	command.Stdin, command.Stdout = stdin, stdout
	stream := pipes{reader, writer}
	if err := command.Start(); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

type pipes struct {
	io.ReadCloser
	io.WriteCloser
}

func (p pipes) Close() error { return errors.Join(p.WriteCloser.Close(), p.ReadCloser.Close()) }
