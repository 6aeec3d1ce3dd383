package native

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/cgroup"
	"github.com/cellar/cellar/internal/guest"
)

const exitTimeout = 20 * time.Second

// sandbox is one forked supervisor with its cgroup and user id.
type sandbox struct {
	*guest.Instance
	template   *template
	group      *cgroup.Group
	user       int
	supervisor *os.File // a pidfd
	hasMounts  bool
	oomKills   atomic.Int64
	closing    sync.Once
	removed    chan struct{}
}

// fork makes a sandbox that is confined and has not been configured.
func (t *template) fork(ctx context.Context, request cellar.Request) (*sandbox, error) {
	b := t.backend
	mounts, err := mountsOf(request)
	if err != nil {
		return nil, err
	}
	group, err := b.cgroups.New(cgroupLimits(request.Spec.Limits))
	if err != nil {
		return nil, err
	}
	t.hold()
	s := &sandbox{template: t, group: group, user: b.users.take(), hasMounts: len(mounts) > 0, removed: make(chan struct{})}
	if err := s.start(ctx, request, mounts); err != nil {
		_ = s.Close(ctx)
		return nil, err
	}
	return s, nil
}

func (s *sandbox) start(ctx context.Context, request cellar.Request, mounts []cellar.Mount) error {
	t := s.template
	files, err := s.group.JoinFiles()
	defer func() { closeAll(files) }()
	if err != nil {
		return err
	}
	layout := sandboxLayout{
		root: t.root, limits: request.Spec.Limits, user: s.user, cgroupFiles: len(files), mounts: mounts,
		memoryCapped: t.backend.cgroups.Controllers().Memory, lasting: request.Workspace != "",
	}
	for _, mount := range mounts {
		tree, err := t.cloneFolder(ctx, mount, s.user)
		if err != nil {
			return err
		}
		files = append(files, tree)
	}
	conn, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	stream := &credentialedStream{UnixConn: conn}
	if err = stream.wantCredentials(1); err == nil {
		err = t.requestFork(ctx, append([]*os.File{theirs}, files...))
	}
	_ = theirs.Close() // so that the child's death is an end of file
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	// The plan is made while the template forks.
	steps := layout.steps()
	if t.backend.editPlan != nil {
		steps = t.backend.editPlan(steps)
	}
	plan, err := json.Marshal(map[string]any{"steps": steps, "supervisor": layout.supervisor(request.Spec.FreshInterpreter)})
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	go func() { _, _ = conn.Write(guest.Plan(plan)) }() // a failure shows in Connect, which also ends the wait
	s.Instance, err = guest.Connect(ctx, stream)
	s.supervisor = stream.takeSender()
	switch {
	case err == nil && s.supervisor == nil:
		return fmt.Errorf("%w: its supervisor could not be identified", errStale)
	case err == nil || ctx.Err() != nil:
		return err
	}
	reason := strings.TrimPrefix(err.Error(), cellar.ErrLost.Error()+": ")
	if strings.HasPrefix(reason, "step attach") {
		return fmt.Errorf("%w: cannot mount there (%s): choose another path in the sandbox, such as /data", cellar.ErrInvalid, reason)
	}
	return fmt.Errorf("%w: %s", errStale, reason)
}

func (t *template) requestFork(ctx context.Context, files []*os.File) error {
	fds := make([]int, len(files))
	for i, file := range files {
		fds[i] = int(file.Fd())
	}
	// This waits only if hundreds of requests are ahead of it, and the template is stuck if that lasts.
	stuck := time.AfterFunc(forkTimeout, t.kill)
	defer stuck.Stop()
	if _, _, err := t.forks.WriteMsgUnix([]byte{0}, unix.UnixRights(fds...), nil); err != nil {
		select { // so that the next try sees that it has died
		case <-t.dead:
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		return fmt.Errorf("%w: the template did not take the request: %w", errStale, err)
	}
	return nil
}

// credentialedStream learns from the kernel which process first writes to it.
// Plain reads discard any descriptors that a guest sends along.
type credentialedStream struct {
	*net.UnixConn
	identified bool

	mu     sync.Mutex
	sender *os.File
	taken  bool
}

func (c *credentialedStream) wantCredentials(on int) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	var optionErr error
	err = raw.Control(func(fd uintptr) { optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, on) })
	return errors.Join(err, optionErr)
}

func (c *credentialedStream) Read(p []byte) (int, error) {
	if c.identified {
		return c.UnixConn.Read(p)
	}
	c.identified = true
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred)) // which leaves no room for descriptors
	n, size, _, _, err := c.ReadMsgUnix(p, control)
	if err != nil || n == 0 {
		return 0, io.EOF
	}
	if messages, err := unix.ParseSocketControlMessage(control[:size]); err == nil && len(messages) == 1 {
		if credentials, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
			c.keepSender(int(credentials.Pid))
		}
	}
	return n, c.wantCredentials(0)
}

func (c *credentialedStream) keepSender(pid int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.taken {
		return
	}
	if fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK); err == nil {
		c.sender = os.NewFile(uintptr(fd), "supervisor")
	}
}

func (c *credentialedStream) takeSender() *os.File {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.taken = true
	return c.sender
}

// Execute adds what only the host can see: kills by the cgroup's hard cap.
func (s *sandbox) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	result, err := s.Instance.Execute(ctx, execution)
	if err == nil && guest.WasKilled(result) {
		if kills := s.group.OOMKills(); s.oomKills.Swap(kills) < kills {
			result.Status = cellar.StatusOutOfMemory
		}
	}
	return result, err
}

// Inspect prefers the cgroup's figures to the guest's.
func (s *sandbox) Inspect(ctx context.Context) (cellar.Runtime, error) {
	runtime, err := s.Instance.Inspect(ctx)
	memory, cpu := s.group.Usage()
	if memory > 0 {
		runtime.Memory = memory
	}
	if cpu > 0 {
		runtime.CPUTime = cpu
	}
	return runtime, err
}

// Close kills the supervisor, and with it its whole PID namespace. It waits for
// the processes to go only if they could still write to the host's files.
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
	_ = s.group.Close() // what stays is swept with the whole tree
	s.template.backend.users.giveBack(s.user)
	s.template.release()
}

// withSupervisor calls try with the pidfd, and again whenever that is readable, until it returns true.
func (s *sandbox) withSupervisor(try func(fd int) bool) {
	if raw, err := s.supervisor.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool { return try(int(fd)) })
	}
}
