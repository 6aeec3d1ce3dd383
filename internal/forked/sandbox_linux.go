package forked

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/guest/wire"
	"github.com/cellar/cellar/internal/linux/cgroup"
)

const exitTimeout = 20 * time.Second

// sandbox is one forked supervisor with its cgroup.
type sandbox struct {
	*client.Instance
	template   *template
	group      *cgroup.Group
	cleanUp    func() error // the confiner's, or nil
	supervisor *os.File     // a pidfd
	hasMounts  bool
	oomKills   atomic.Int64                 // those that a result has reported
	last       atomic.Pointer[groupFigures] // from just before its cgroup was removed
	closing    sync.Once
	removed    chan struct{}
}

// fork makes a sandbox that is confined and has not been configured.
func (t *template) fork(ctx context.Context, request cellar.Request) (*sandbox, error) {
	return t.forkWith(ctx, request, nil)
}

// forkWith also gives it the file of a [cachedImage], if any. It then starts no kernel by itself.
func (t *template) forkWith(ctx context.Context, request cellar.Request, image *os.File) (*sandbox, error) {
	mounts, err := t.launch.Root.mountsOf(request)
	if err != nil {
		return nil, err
	}
	// Asking first lets the template fork while the cgroup and the plan are made.
	stream, err := t.requestFork(ctx)
	if err != nil {
		return nil, err
	}
	group, err := t.backend.cgroups.New(*t.tenant.Load(), cgroupLimits(request.Spec.Limits))
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	t.hold()
	s := &sandbox{template: t, group: group, hasMounts: len(mounts) > 0, removed: make(chan struct{})}
	if err = s.sendPlan(ctx, stream, request, mounts, image); err == nil {
		err = s.connect(ctx, stream)
	}
	if err != nil {
		_ = stream.Close()
		_ = s.Close(ctx)
		if errors.Is(context.Cause(ctx), errStalled) {
			t.stalled.Store(true)
			t.backend.log.Warn("a template does not answer, and will be replaced")
			return nil, errStalled
		}
		return nil, err
	}
	go func() { // a dead sandbox must not hold its cgroup and its template until somebody asks for it
		<-s.Ended()
		_ = s.Close(context.Background())
	}()
	return s, nil
}

// requestFork returns a connection to a new child of the template, which waits for its plan.
func (t *template) requestFork(ctx context.Context) (*credentialedStream, error) {
	conn, theirs, err := SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer func() { _ = theirs.Close() }() // so that the child's death is an end of file
	stream := &credentialedStream{UnixConn: conn}
	if err := cmp.Or(checkDescriptors(theirs), stream.wantCredentials(1)); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	// This waits only if hundreds of requests are ahead of it, and the template is stuck if that lasts.
	stuck := time.AfterFunc(forkTimeout, func() {
		t.backend.log.Warn("a template takes no requests, and is ended with its sandboxes")
		t.kill()
	})
	defer stuck.Stop()
	if _, _, err := t.forks.WriteMsgUnix([]byte{askForFork}, Rights(theirs), nil); err != nil {
		_ = conn.Close()
		return nil, t.retryable(ctx, "the template did not take the request")
	}
	return stream, nil
}

// retryable returns an errRetry. It first waits a moment for the template's death to show, so that the next try gets a new one.
func (t *template) retryable(ctx context.Context, reason string) error {
	select {
	case <-t.dead:
	case <-ctx.Done():
	case <-time.After(100 * time.Millisecond):
	}
	return fmt.Errorf("%w: %s", errRetry, reason)
}

// Rights returns the control message that passes the files.
func Rights(files ...*os.File) []byte {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	return unix.UnixRights(fds...)
}

func (s *sandbox) sendPlan(ctx context.Context, stream *credentialedStream, request cellar.Request, mounts []cellar.Mount, image *os.File) error {
	t := s.template
	files, err := s.group.JoinFiles()
	defer func() { CloseAll(files) }()
	if err != nil {
		return err
	}
	var steps []Step
	for i := range files { // first, so that all that follows is charged to the sandbox
		steps = append(steps, NewStep("join_cgroup", i))
	}
	order := Order{
		Request: request, Mounts: mounts, FirstFile: len(files), MemoryCapped: t.backend.Controllers().Memory,
		Launcher: t.requests, Retry: func(reason string) error { return t.retryable(ctx, reason) },
	}
	confinement, err := t.confiner.Confine(ctx, order)
	files, steps, s.cleanUp = append(files, confinement.Files...), append(steps, confinement.Steps...), confinement.Remove
	if err != nil {
		return err
	}
	if t.backend.EditPlan != nil {
		steps = t.backend.EditPlan(steps)
	}
	supervisor, passed := order.supervisor(), files
	if image != nil {
		supervisor.StartKernel, passed = false, append(slices.Clip(files), image)
	}
	plan, err := json.Marshal(sandboxPlan{steps, supervisor, image != nil})
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	// If the child has gone, connect finds out why.
	message := wire.Frame{Kind: wire.Request, Payload: plan}.Encode()
	if n, _, err := stream.WriteMsgUnix(message, Rights(passed...), nil); err == nil && n < len(message) {
		_, _ = stream.Write(message[n:])
	}
	return nil
}

func (s *sandbox) connect(ctx context.Context, stream *credentialedStream) (err error) {
	s.Instance, err = client.Connect(ctx, stream)
	if sender := stream.takeSender(); err == nil {
		s.supervisor = sender
	} else {
		_ = sender.Close() // an error may come from the template itself, which Close must not kill
	}
	switch {
	case err == nil && s.supervisor == nil:
		return s.template.retryable(ctx, "its supervisor could not be identified")
	case err == nil || ctx.Err() != nil:
		return err
	}
	reason := strings.TrimPrefix(err.Error(), cellar.ErrLost.Error()+": ")
	if strings.HasPrefix(reason, "step attach") {
		return fmt.Errorf("%w: cannot mount there (%s): choose another path in the sandbox, such as /data", cellar.ErrInvalid, reason)
	}
	if err := ExplainShortage(reason); err != nil {
		return err
	}
	return s.template.retryable(ctx, reason)
}

// Close kills the supervisor, and with it all the sandbox's processes. It waits for
// them to go only if they could still write to the host's files.
func (s *sandbox) Close(ctx context.Context) error {
	s.closing.Do(func() {
		if s.Instance != nil {
			s.Detach()
		}
		s.withSupervisor(func(fd int) bool {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
			return true
		})
		s.template.backend.background.Go(s.remove)
	})
	if !s.hasMounts {
		return nil
	}
	select {
	case <-s.removed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *sandbox) remove() {
	defer close(s.removed)
	_ = s.supervisor.SetReadDeadline(time.Now().Add(exitTimeout))
	s.withSupervisor(func(fd int) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
	_ = s.supervisor.Close()
	s.last.Store(new(s.figures()))
	b := s.template.backend
	if s.cleanUp != nil {
		b.log.Removal(s.cleanUp())
	}
	if err := s.group.Close(); err != nil {
		b.log.Removal(err, "retrying", true)
		retry(b.life, time.Second, s.group.Close) // closing the back end removes what is left after that
	}
	s.template.release()
}

// retry tries until it succeeds or ctx ends. When a thousand sandboxes end at
// once on a busy machine, the last of their processes take minutes to go.
func retry(ctx context.Context, pause time.Duration, try func() error) {
	for try() != nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// dying reports whether the supervisor has been killed, which its connection shows only a moment later.
func (s *sandbox) dying() (dying bool) {
	s.withSupervisor(func(fd int) bool {
		// This call frees the memory of a process that is on its way out, and refuses any other.
		_, _, errno := unix.Syscall(unix.SYS_PROCESS_MRELEASE, uintptr(fd), 0, 0)
		dying = errno == 0 || errno == unix.ESRCH || errno == unix.EAGAIN
		return true
	})
	return dying
}

// withSupervisor calls try with the pidfd, and again whenever that is readable, until it returns true.
func (s *sandbox) withSupervisor(try func(fd int) bool) {
	if raw, err := s.supervisor.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool { return try(int(fd)) })
	}
}
