package cellar

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/cellar/cellar/internal/peek"
)

const (
	maxCalls     = 1024             // running or waiting, in one sandbox
	closeTimeout = 30 * time.Second // for a back end to destroy a sandbox
)

// Sandbox is one isolated place with a workspace, a shell and kernels. It is
// safe for concurrent use. Once it has ended, its methods return ErrExpired,
// ErrLost or ErrClosed; ask the [Manager] for the key's next one.
type Sandbox struct {
	manager   *Manager
	request   Request
	created   time.Time
	removed   chan struct{} // closed when the back end is done with it
	resetting sync.RWMutex  // held by Reset while it swaps the instance
	meter     workspaceMeter

	mu          sync.Mutex
	instance    Instance
	cause       error // why it ended
	predecessor error // why the key's last sandbox ended, until a cell has said so
	ttl         time.Duration
	lastUsed    time.Time
	cutoff      time.Time // from SetDeadline
	calls       int
	expiry      *time.Timer
	kernels     map[string]chan struct{} // each kernel's turn to run
	running     map[*running]struct{}

	commands, endedCommands []*Command // in the background, oldest first
}

// Info describes a sandbox.
type Info struct {
	ID          string
	Key         string
	Tenant      string
	Backend     string
	Environment string
	Metadata    map[string]string
	Created     time.Time
	// Expires is when the sandbox ends unless it is used again.
	Expires time.Time
	Limits  Limits
	// Unenforced lists the default limits that the back end cannot enforce.
	Unenforced []Feature
}

// Runtime describes what is in a sandbox now. A back end leaves out what it does not know.
type Runtime struct {
	// Python is the interpreter's version, such as "3.12.1".
	Python string
	// Packages lists what is installed, as "name==version".
	Packages []string
	// Kernels names the kernels that have been started, oldest first.
	Kernels []string
}

// Usage is what a sandbox takes now. A back end leaves out what it does not know.
type Usage struct {
	// Memory and Disk are the bytes in use.
	Memory, Disk int64
	// CPUTime is the total so far.
	CPUTime time.Duration
}

func newSandbox(manager *Manager, request Request, instance Instance, created time.Time) *Sandbox {
	return &Sandbox{
		manager: manager, request: request, instance: instance, created: created,
		ttl: request.Spec.Limits.TTL, lastUsed: time.Now(), removed: make(chan struct{}),
		kernels: map[string]chan struct{}{}, running: map[*running]struct{}{},
	}
}

// start sets the clocks going, once the manager knows the sandbox.
func (s *Sandbox) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause != nil {
		return
	}
	s.expiry = time.AfterFunc(time.Until(s.deadline()), s.expireIfDue)
	if s.request.Workspace != "" {
		go s.watchWorkspace()
	}
}

// ID returns the id by which [Manager.Get] finds the sandbox.
func (s *Sandbox) ID() string { return s.request.ID }

// Done is closed when the sandbox has ended, or this manager has let go of it.
// A sandbox that dies while nobody uses it is noticed by the next call, or at its TTL.
func (s *Sandbox) Done() <-chan struct{} { return s.removed }

// Spec returns what the sandbox was made with, defaults included.
func (s *Sandbox) Spec() Spec { return s.request.Spec.over(Spec{}) }

// Info describes the sandbox.
func (s *Sandbox) Info() Info {
	s.mu.Lock()
	defer s.mu.Unlock()
	spec := &s.request.Spec
	limits := spec.Limits
	limits.TTL = s.ttl
	return Info{
		ID: s.request.ID, Key: s.request.Key, Tenant: s.request.Tenant, Backend: s.manager.capabilities.Name,
		Environment: spec.Environment, Metadata: maps.Clone(spec.Metadata), Created: s.created, Expires: s.deadline(),
		Limits: limits, Unenforced: s.manager.capabilities.Unenforced(),
	}
}

// Inspect asks the sandbox what is in it. It does not count as use.
func (s *Sandbox) Inspect(ctx context.Context) (runtime Runtime, err error) {
	err = s.use(peek.Context(ctx), controlTimeout, func(ctx context.Context, instance Instance) error {
		runtime, err = instance.Inspect(ctx)
		return err
	})
	return runtime, err
}

// Usage measures the sandbox, cheaply enough to poll. It does not count as use.
func (s *Sandbox) Usage(ctx context.Context) (usage Usage, err error) {
	err = s.use(peek.Context(ctx), controlTimeout, func(ctx context.Context, instance Instance) error {
		usage, err = instance.Usage(ctx)
		return err
	})
	return usage, err
}

// Renew restarts the idle TTL. A ttl other than 0 also replaces its length.
func (s *Sandbox) Renew(ctx context.Context, ttl time.Duration) error {
	if err := checkTime("TTL", ttl); err != nil {
		return err
	}
	return s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
		s.mu.Lock()
		if ttl != 0 {
			s.ttl = ttl
		}
		ttl = s.ttl
		s.rearm()
		s.mu.Unlock()
		return instance.Renew(ctx, ttl)
	})
}

// SetDeadline has the sandbox end at that time, with ErrExpired, however busy it
// is. A later call moves the deadline either way, and the zero time removes it.
// The idle TTL and Limits.MaxLife still hold. Where sandboxes outlive the
// manager (see [Finder]), it returns ErrUnsupported.
func (s *Sandbox) SetDeadline(deadline time.Time) error {
	if s.manager.finder != nil {
		return errorf(ErrUnsupported, "the %s back end cannot move a sandbox's deadline: give it a maximum life, or a TTL", s.manager.capabilities.Name)
	}
	if err := s.check(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cutoff = deadline
	s.rearm()
	return s.cause
}

// rearm is for when the deadline may have come nearer. The caller holds mu.
func (s *Sandbox) rearm() {
	if s.expiry != nil && s.cause == nil {
		s.expiry.Reset(time.Until(s.deadline()))
	}
}

// Reset makes the sandbox as new, with the same id: its variables, processes,
// packages and files go, and running calls are cancelled. Mounts and a
// workspace under [Config.WorkspaceDir] keep their files.
func (s *Sandbox) Reset(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if _, err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	return s.explain(s.reset(ctx))
}

func (s *Sandbox) reset(ctx context.Context) error {
	s.resetting.Lock()
	defer s.resetting.Unlock()
	s.mu.Lock()
	old := s.instance
	for _, command := range s.commands {
		command.stop(errReset) // also one that has yet to start
	}
	s.predecessor, s.commands, s.endedCommands = nil, nil, nil
	s.cancelRunning(errReset)
	s.mu.Unlock()
	if err := old.Reset(ctx); !errors.Is(err, ErrUnsupported) {
		return err
	}
	// The back end must stay open until the new instance is the sandbox's, or closed.
	ctx, release, err := s.manager.hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	var instance Instance
	if err = closeInstance(old); err == nil {
		instance, err = s.manager.backend.Create(ctx, s.request)
	}
	if err != nil {
		_ = s.end(errorf(ErrLost, "the sandbox could not be made again after a reset: %v", err), false)
		return err
	}
	s.mu.Lock()
	cause := s.cause
	s.instance = instance
	s.mu.Unlock()
	if cause != nil { // it ended in the meantime, and closed only the old instance
		return errors.Join(cause, closeInstance(instance))
	}
	return nil
}

var errReset = errorf(ErrClosed, "the sandbox was reset during the call")

// Close destroys the sandbox, and cancels its running calls.
func (s *Sandbox) Close() error {
	return s.end(errorf(ErrClosed, "sandbox %s was closed", s.request.ID), false)
}

func closeInstance(instance Instance) error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return instance.Close(ctx)
}

// end removes the sandbox for the given cause, and returns when it is gone.
func (s *Sandbox) end(cause error, detach bool) error {
	s.mu.Lock()
	return s.unlockAndEnd(cause, detach)
}

// unlockAndEnd is end for a caller that holds mu, so that no call slips in after its decision.
func (s *Sandbox) unlockAndEnd(cause error, detach bool) error {
	if s.cause != nil {
		s.mu.Unlock()
		<-s.removed
		return nil
	}
	s.cause = cause
	instance, commands := s.instance, s.commands
	s.commands = nil
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.cancelRunning(cause)
	s.mu.Unlock()

	var err error
	if detach && !s.request.OneCell {
		awaitCommands(commands)
		instance.Detach()
	} else {
		err = closeInstance(instance)
	}
	s.manager.forget(s, cause)
	close(s.removed)
	return err
}

// deadline is when the sandbox ends unless it is used. The caller holds mu.
func (s *Sandbox) deadline() time.Time {
	deadline := s.lastUsed.Add(s.ttl)
	if s.calls > 0 {
		deadline = time.Now().Add(s.ttl)
	}
	if life := s.request.Spec.Limits.MaxLife; life > 0 && s.created.Add(life).Before(deadline) {
		deadline = s.created.Add(life)
	}
	if !s.cutoff.IsZero() && s.cutoff.Before(deadline) {
		return s.cutoff
	}
	return deadline
}

func (s *Sandbox) expireIfDue() {
	s.mu.Lock()
	if left := time.Until(s.deadline()); left > 0 {
		if s.cause == nil {
			s.expiry.Reset(left)
		}
		s.mu.Unlock()
		return
	}
	if life := s.request.Spec.Limits.MaxLife; life > 0 && time.Since(s.created) >= life {
		_ = s.unlockAndEnd(errorf(ErrExpired, "the sandbox expired at its maximum life of %v", life), false)
		return
	}
	if !s.cutoff.IsZero() && !time.Now().Before(s.cutoff) {
		_ = s.unlockAndEnd(errorf(ErrExpired, "the sandbox expired at its deadline"), false)
		return
	}
	// Another process may be using a sandbox that keeps its own TTL.
	_ = s.unlockAndEnd(errorf(ErrExpired, "the sandbox expired after %v without use", s.ttl), s.manager.finder != nil)
}

// current returns the instance, once any reset has finished.
func (s *Sandbox) current() Instance {
	s.resetting.RLock()
	defer s.resetting.RUnlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.instance
}

// check returns why the sandbox has ended, or nil.
func (s *Sandbox) check() error {
	instance := s.current()
	if err := instance.Err(); err != nil && instance == s.current() {
		_ = s.end(err, false)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}

// explain turns a back end's report that the sandbox is gone into the reason it went.
func (s *Sandbox) explain(err error) error {
	if !isGone(err) {
		return err
	}
	if cause := s.check(); cause != nil {
		return cause
	}
	if !errors.Is(err, ErrClosed) { // which only a reset gives on a live sandbox
		_ = s.end(err, false)
	}
	return err
}

func (s *Sandbox) touch() error {
	s.mu.Lock()
	s.lastUsed = time.Now() // first, so that it cannot expire just after the check
	s.mu.Unlock()
	return s.check()
}

// enter begins a call, which keeps the sandbox from going idle until leave.
func (s *Sandbox) enter() (Instance, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause != nil {
		return nil, s.cause
	}
	if s.calls >= maxCalls {
		return nil, errorf(ErrFull, "the sandbox already has %d calls running or waiting: wait for one to end", maxCalls)
	}
	s.calls++
	return s.instance, nil
}

func (s *Sandbox) leave() {
	s.mu.Lock()
	s.calls--
	s.lastUsed = time.Now()
	s.mu.Unlock()
}

// visit is enter for a call that may be only a look, which is not use.
func (s *Sandbox) visit(ctx context.Context) (_ Instance, leave func(), err error) {
	if peek.Is(ctx) {
		return s.current(), func() {}, s.check()
	}
	instance, err := s.enter()
	return instance, s.leave, err
}

// use makes one call to the instance, within a time limit.
func (s *Sandbox) use(ctx context.Context, limit time.Duration, call func(context.Context, Instance) error) error {
	instance, leave, err := s.visit(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return s.explain(call(ctx, instance))
}
