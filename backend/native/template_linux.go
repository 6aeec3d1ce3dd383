package native

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/spares"
)

// startTimeout bounds a template's imports.
const startTimeout = 5 * time.Minute

// template is a confined Python that forks sandboxes, with the launcher above it.
type template struct {
	backend     *backend
	environment *boot.Environment
	root        *rootFS
	started     time.Time
	spares      *spares.Pool[cellar.Limits, *sandbox]

	launcher *exec.Cmd
	forks    *net.UnixConn // to the template
	clones   *net.UnixConn // to the launcher
	dead     chan struct{}
	// stalled is set when a fork has timed out. Its sandboxes live on, and new ones come from a successor.
	stalled atomic.Bool
	// killed is set when this process ends the template, which is then not logged as a death.
	killed atomic.Bool
	// holders counts its slot, its sandboxes and calls in progress. Its
	// sandboxes live inside its PID namespace, so it ends only after them.
	holders atomic.Int64
}

func newTemplate(b *backend, key templateKey) (*template, error) {
	root, err := newRootFS(key.environment, b.guestFolder)
	if err != nil {
		return nil, err
	}
	staging, err := cachedir.Path("root")
	if err != nil {
		return nil, err
	}
	plan, err := json.Marshal(templatePlan(root, staging, b.users, key))
	if err != nil {
		return nil, err
	}
	t := &template{backend: b, environment: key.environment, root: root, started: time.Now(), dead: make(chan struct{})}
	var log boot.Log
	if err := t.launch(plan, &log); err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeout(b.life, startTimeout)
	defer cancel()
	stopWatching := context.AfterFunc(ctx, t.kill)
	_, err = t.forks.Read(make([]byte, 16))
	if !stopWatching() || err != nil {
		t.stop()
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("Python did not finish its imports within %v: preload fewer modules", startTimeout) //nolint:staticcheck // a name
		}
		return nil, explainStart(log.LastLine())
	}
	t.spares = spares.New(b.spares, &b.log, t.newSpare)
	t.spares.Delay = refillDelay
	t.hold()
	go func() {
		_, _ = t.forks.Read(make([]byte, 1)) // it writes nothing more, so this returns when it dies
		if !t.killed.Load() {
			b.log.Warn("a template died, and its sandboxes with it", "last_output", log.LastLine())
		}
		close(t.dead)
		t.kill()
	}()
	return t, nil
}

func (t *template) launch(plan []byte, log *boot.Log) error {
	var theirs [2]*os.File
	defer func() { closeAll(theirs[:]) }()
	var err error
	if t.clones, theirs[0], err = socketPair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	if t.forks, theirs[1], err = socketPair(unix.SOCK_SEQPACKET); err != nil {
		return errors.Join(err, t.clones.Close())
	}
	command := exec.Command(t.environment.Executable, guest.Arguments(t.backend.guestFolder, "native.launcher", "main")...)
	command.Env, command.Dir = []string{}, "/"
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(plan), log, log
	command.ExtraFiles = theirs[:]
	// Setsid takes away the terminal. There is no parent-death signal, which would fire when a Go
	// thread ends: the launcher exits when its socket closes, and its PID namespace ends with it.
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID}
	t.backend.users.mapLauncher(command.SysProcAttr)
	if err := command.Start(); err != nil {
		return errors.Join(explainNamespaces(err.Error()), t.clones.Close(), t.forks.Close())
	}
	t.launcher = command
	return nil
}

func explainStart(lastLine string) error {
	switch {
	case strings.HasPrefix(lastLine, "cannot preload"):
		return errors.New(lastLine)
	case lastLine == new(boot.Log).LastLine(): // Python says why it fails, unless it is killed
		return fmt.Errorf("%w: its template was killed while it started: check that the machine has memory to spare", errRetry)
	case strings.HasPrefix(lastLine, "step "):
		return explainNamespaces(lastLine)
	}
	return fmt.Errorf("cannot start Python in a sandbox: %s; check that its files are readable by all users, or name another with Environment.Python", lastLine)
}

func (t *template) alive() bool {
	select {
	case <-t.dead:
		return false
	default:
		return true
	}
}

func (t *template) hold() { t.holders.Add(1) }

func (t *template) release() {
	if t.holders.Add(-1) == 0 {
		t.stop()
	}
}

// retire lets the template end with its last sandbox.
func (t *template) retire() {
	t.spares.Close()
	t.release()
}

func (t *template) kill() {
	t.killed.Store(true)
	_ = t.launcher.Process.Kill()
}

func (t *template) stop() {
	t.kill()
	_ = t.launcher.Wait()
	_ = t.forks.Close()
	_ = t.clones.Close()
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot make a socket pair: %w; raise the limit on open files", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "host"), os.NewFile(uintptr(fds[1]), "guest")
	defer func() { _ = file.Close() }()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // nil is harmless
	}
}
