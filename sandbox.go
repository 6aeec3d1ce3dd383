package cellar

import (
	"context"
	"maps"
	"sync"
	"time"
)

// maxCalls bounds the calls that run or wait in one sandbox.
const maxCalls = 1024

// Sandbox is one isolated place with a workspace, a shell and kernels. It is
// safe for concurrent use. Once it has ended, its methods return ErrExpired,
// ErrLost or ErrClosed; ask the [Manager] for the key's next one.
type Sandbox struct {
	manager *Manager
	request Request
	created time.Time
	removed chan struct{} // closed when the back end is done with it
	meter   workspaceMeter

	mu         sync.Mutex
	phase      phase
	moved      chan struct{} // closed and replaced at each change of phase
	cause      error         // why it ended
	instance   Instance
	events     []Event // not yet announced
	announcing bool

	replaced replacement

	ttl        time.Duration
	lastUsed   time.Time
	deadline   time.Time // from SetDeadline
	timer      *time.Timer
	evictAfter *time.Duration // from SetEvictable

	calls                     int
	kernels                   map[string]*kernelQueue
	running                   map[*running]struct{}
	processes, endedProcesses []*Process // oldest first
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
	// Unenforced lists the default limits that the back end cannot enforce, and
	// [FeatureNetwork] if the network should be closed and is not known to be.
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
		ttl: request.Spec.Limits.TTL, lastUsed: time.Now(), removed: make(chan struct{}), moved: make(chan struct{}),
		kernels: map[string]*kernelQueue{}, running: map[*running]struct{}{},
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
	return s.info()
}

// info needs mu.
func (s *Sandbox) info() Info {
	spec := &s.request.Spec
	limits := spec.Limits
	limits.TTL = s.ttl
	return Info{
		ID: s.request.ID, Key: s.request.Key, Tenant: s.request.Tenant, Backend: s.manager.capabilities.Name,
		Environment: spec.Environment, Metadata: maps.Clone(spec.Metadata), Created: s.created, Expires: s.expires(),
		Limits: limits, Unenforced: s.manager.capabilities.Unenforced(),
	}
}

// Inspect asks the sandbox what is in it. It does not count as use.
func (s *Sandbox) Inspect(ctx context.Context) (runtime Runtime, err error) {
	err = s.call(ctx, s.look, controlTimeout, func(ctx context.Context, instance Instance) error {
		runtime, err = instance.Inspect(ctx)
		return err
	})
	return runtime, err
}

// Usage measures the sandbox, cheaply enough to poll. It does not count as use.
func (s *Sandbox) Usage(ctx context.Context) (usage Usage, err error) {
	err = s.call(ctx, s.look, controlTimeout, func(ctx context.Context, instance Instance) error {
		usage, err = instance.Usage(ctx)
		return err
	})
	return usage, err
}

// touch counts as use, without a call.
func (s *Sandbox) touch() error {
	s.mu.Lock()
	s.lastUsed = time.Now() // first, so that it cannot expire just after the check
	s.mu.Unlock()
	return s.check()
}

// access begins a call to the instance, which leave ends. It is enter or look.
type access func(context.Context) (_ Instance, leave func(), _ error)

// enter begins a call that keeps the sandbox from going idle.
func (s *Sandbox) enter(ctx context.Context) (_ Instance, leave func(), _ error) {
	instance, err := s.whenRunning(ctx, s.countCall)
	return instance, s.leave, err
}

// countCall needs mu.
func (s *Sandbox) countCall() error {
	if s.calls >= maxCalls {
		return errorf(ErrFull, "the sandbox already has %d calls running or waiting: wait for one to end", maxCalls)
	}
	s.calls++
	return nil
}

func (s *Sandbox) leave() {
	s.mu.Lock()
	s.calls--
	s.lastUsed = time.Now()
	s.mu.Unlock()
}

// look begins a call that does not count as use.
func (s *Sandbox) look(ctx context.Context) (_ Instance, leave func(), _ error) {
	instance, err := s.whenRunning(ctx, func() error { return nil })
	return instance, func() {}, err
}

// use makes one call that counts as use.
func (s *Sandbox) use(ctx context.Context, limit time.Duration, call func(context.Context, Instance) error) error {
	return s.call(ctx, s.enter, limit, call)
}

// call makes one call to the instance, within a time limit.
func (s *Sandbox) call(ctx context.Context, begin access, limit time.Duration, call func(context.Context, Instance) error) error {
	instance, leave, err := begin(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return s.explain(call(ctx, instance))
}
