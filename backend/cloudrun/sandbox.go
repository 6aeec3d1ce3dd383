package cloudrun

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/warnings"
)

const (
	startTimeout = 5 * time.Minute // with the preloaded imports
	// exitTimeout is how long the launcher has to end by itself.
	exitTimeout = 2 * time.Second
	// A deletion can take minutes to return after the code has ended. Close waits only so long for it.
	deletePatience = 10 * time.Second
	deleteTimeout  = 5 * time.Minute
)

// sandbox is one `sandbox do`, with the supervisor on its standard input and output.
type sandbox struct {
	*client.Instance
	launcher, name string
	command        *exec.Cmd
	exited         chan struct{}
	// suspect is set once code had to be stopped, after which the guest is not trusted to end by itself.
	suspect atomic.Bool
	close   func() error
	log     *warnings.Log
}

func (b *backend) start(ctx context.Context, environment cellar.Environment, spec cellar.Spec) (*sandbox, error) {
	s := &sandbox{launcher: b.launcher, name: "cellar-" + strings.ToLower(rand.Text()[:16]), exited: make(chan struct{}), log: &b.log}
	s.close = sync.OnceValue(s.end)
	// The workspace cannot be at /workspace: buildpacks put the service there, and only root could make it.
	bootstrap := boot.Bootstrap{Environment: environment, Root: "/tmp/" + s.name, CPUs: spec.Limits.CPUs, Fresh: spec.FreshInterpreter}

	// Cloud Run logs these arguments. Code and the sandbox's variables go by standard input.
	arguments := []string{"do", "--sandbox-name", s.name, "--write", "--env", "PATH=" + cmp.Or(os.Getenv("PATH"), "/usr/local/bin:/usr/bin:/bin")}
	if b.allowEgress {
		arguments = append(arguments, "--allow-egress")
	}
	s.command = exec.Command(b.launcher, append(append(arguments, "--"), bootstrap.Command()...)...)
	var log launcherLog
	s.command.Stderr, s.command.WaitDelay = &log, time.Second
	boot.DetachFromTerminal(s.command)
	stream, err := boot.StartPiped(s.command)
	if err != nil {
		return nil, fmt.Errorf("cannot start the sandbox launcher: %w; check cloudrun.Config.Launcher", err)
	}
	go func() {
		_ = s.command.Wait()
		close(s.exited)
	}()

	limited, cancel := context.WithTimeoutCause(ctx, startTimeout,
		fmt.Errorf("the sandbox did not start within %v: check the service's load, and what is preloaded", startTimeout))
	defer cancel()
	if s.Instance, err = bootstrap.Connect(limited, stream, &boot.Log{}); err != nil {
		stopped := cmp.Or(ctx.Err(), context.Cause(limited))
		closeErr := s.close() // which also completes the log
		return nil, errors.Join(cmp.Or(stopped, fmt.Errorf("the sandbox launcher failed: %w", bootstrap.Explain(log.lastLine()))), closeErr)
	}
	return s, nil
}

func (s *sandbox) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	result, err := s.Instance.Execute(ctx, execution)
	if ctx.Err() != nil {
		s.suspect.Store(true)
	}
	return result, err
}

func (s *sandbox) Close(context.Context) error { return s.close() }

// end hangs up, which ends the guest and with it the sandbox. Short of a clean
// exit it deletes the sandbox by name, since killing the launcher would leave the code running.
func (s *sandbox) end() error {
	if s.Instance != nil {
		s.Detach()
	}
	if !s.suspect.Load() && s.endsCleanly() {
		return nil
	}
	removed := make(chan error, 1)
	go func() { removed <- s.remove() }()
	for patience, exited := time.After(deletePatience), s.exited; ; {
		select {
		case err := <-removed:
			return err
		case <-exited:
			if exited = nil; s.command.ProcessState.Exited() { // by itself, so its command has ended
				patience = time.After(exitTimeout)
			}
		case <-patience:
			go func() { s.log.Removal(<-removed) }()
			return nil
		}
	}
}

func (s *sandbox) remove() error {
	err := s.delete()
	if s.endsCleanly() {
		return nil // if the deletion failed, there was nothing left to delete
	}
	_ = s.command.Process.Kill()
	<-s.exited
	if err != nil {
		return err
	}
	return s.delete() // a launcher that was slow may have made it since
}

func (s *sandbox) endsCleanly() bool {
	select {
	case <-s.exited:
		return s.command.ProcessState.Success()
	case <-time.After(exitTimeout):
		return false
	}
}

func (s *sandbox) delete() error {
	ctx, cancel := context.WithTimeout(context.Background(), deleteTimeout)
	defer cancel()
	var log launcherLog
	command := exec.CommandContext(ctx, s.launcher, "delete", s.name, "--force")
	command.Stderr, command.WaitDelay = &log, time.Second
	boot.DetachFromTerminal(command)
	err := command.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("`%s delete %s --force` had not returned after %v: run it again if the instance runs short of memory", s.launcher, s.name, deleteTimeout)
	}
	said := log.lastLine()
	if containsAny(strings.ToLower(said), "not found", "does not exist") {
		return nil
	}
	return fmt.Errorf("cannot delete sandbox %s, so its code may still be running: %s; run `%s delete %s --force`", s.name, said, s.launcher, s.name)
}
