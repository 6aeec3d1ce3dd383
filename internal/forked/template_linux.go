package forked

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
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/spares"
)

// startTimeout bounds a template's imports.
const startTimeout = 5 * time.Minute

// template is a confined Python that forks sandboxes, with the launcher above it.
type template struct {
	backend     *Backend
	environment *boot.Environment
	confiner    Confiner
	launch      Launch
	started     time.Time
	spares      *spares.Pool[cellar.Limits, *sandbox]
	image       *cachedImage // or nil
	writingBase sync.Once
	baseWritten chan struct{}
	baseParts   []string // set by then

	launcher *exec.Cmd
	forks    *net.UnixConn // to the template
	requests *net.UnixConn // to the launcher
	dead     chan struct{}
	// tenant is whose sandboxes it makes, which for the first template is settled after its start.
	tenant atomic.Pointer[string]
	// stalled is set when a fork has timed out. Its sandboxes live on, and new ones come from a successor.
	stalled atomic.Bool
	// killed is set when this process ends the template, which is then not logged as a death.
	killed atomic.Bool
	// holders counts its slot, its sandboxes and calls in progress. Its
	// sandboxes live below its launcher, so it ends only after them.
	holders atomic.Int64
}

func newTemplate(b *Backend, key Key) (*template, error) {
	confiner, err := b.config.NewConfiner(b, key)
	if err != nil {
		return nil, err
	}
	t := &template{backend: b, environment: key.Environment, confiner: confiner, launch: confiner.Launch(), started: time.Now(), dead: make(chan struct{}), baseWritten: make(chan struct{})}
	var log boot.Log
	if err := t.start(&log); err != nil {
		confiner.Close()
		return nil, err
	}
	t.image = newCachedImage(t, key)

	ctx, cancel := context.WithTimeout(b.life, startTimeout)
	defer cancel()
	stopWatching := context.AfterFunc(ctx, t.kill)
	_, err = t.forks.Read(make([]byte, 16))
	if !stopWatching() || err != nil {
		t.stop()
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return nil, fmt.Errorf("Python did not finish its imports within %v: preload fewer modules", startTimeout) //nolint:staticcheck // a name
		}
		return nil, t.explainStart(log.LastLine())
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

func (t *template) start(log *boot.Log) error {
	defer CloseAll(t.launch.Files)
	plan, err := json.Marshal(t.launch.Plan)
	if err != nil {
		return err
	}
	var theirs [2]*os.File
	defer func() { CloseAll(theirs[:]) }()
	if t.requests, theirs[0], err = SocketPair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	if t.forks, theirs[1], err = SocketPair(unix.SOCK_SEQPACKET); err != nil {
		return errors.Join(err, t.requests.Close())
	}
	command := exec.Command(t.environment.Executable, guest.Arguments(t.backend.GuestFolder, t.launch.Module, "main")...)
	command.Env, command.Dir = []string{}, "/"
	command.Stdin, command.Stdout, command.Stderr = bytes.NewReader(plan), log, log
	command.ExtraFiles = append(theirs[:], t.launch.Files...)
	// Setsid takes away the terminal. There is no parent-death signal, which would fire when a Go
	// thread ends: the launcher exits when its socket closes, and takes all below it along.
	command.SysProcAttr = t.launch.Attributes
	command.SysProcAttr.Setsid = true
	if err := command.Start(); err != nil {
		return errors.Join(t.confiner.Explain(err.Error()), t.requests.Close(), t.forks.Close())
	}
	t.launcher = command
	return nil
}

func (t *template) explainStart(lastLine string) error {
	switch {
	case strings.HasPrefix(lastLine, "cannot preload"):
		return errors.New(lastLine)
	case lastLine == new(boot.Log).LastLine(): // Python says why it fails, unless it is killed
		return fmt.Errorf("%w: its template was killed while it started: check that the machine has memory to spare", errRetry)
	case strings.HasPrefix(lastLine, "step "):
		return t.confiner.Explain(lastLine)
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
	_ = t.launcher.Process.Signal(t.launch.Kill)
}

func (t *template) stop() {
	t.kill()
	_ = t.launcher.Wait()
	_ = t.forks.Close()
	_ = t.requests.Close()
	t.image.close()
	t.confiner.Close()
}

// SocketPair makes two connected Unix sockets, one of them for a child.
func SocketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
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

// CloseAll closes files that have not been written to.
func CloseAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // nil is harmless
	}
}
