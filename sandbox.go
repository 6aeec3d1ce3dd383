package cellar

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

// Sandbox is one isolated place with a workspace, a shell and kernels. It is
// safe for concurrent use. Once it has ended, its methods return ErrExpired,
// ErrLost or ErrClosed; ask the [Manager] for the key's next one.
type Sandbox struct {
	manager       *Manager
	request       Request
	created       time.Time
	removed       chan struct{} // closed when the back end is done with it
	meter         workspaceMeter
	saved         savedFolder
	previews      *ownPreviews
	answered      memoryAnswer
	memoryAtPause atomic.Int64
	// changed is the request after SetNetwork or SetSecrets. Read those through latest.
	changed     atomic.Pointer[Request]
	networkTurn sync.Mutex
	refusal     error // why a saved sandbox cannot run under this manager
	placed      bool  // it counts against the caps; guarded by the manager's mu

	mu         sync.Mutex
	phase      phase
	moves      int // counts the changes of phase
	waiters    []*waiter
	cause      error    // why it ended
	instance   Instance // nil while it is paused, unless commands are frozen in it
	events     []Event  // not yet announced
	announcing bool

	replaced replacement
	news     *news
	tally    tally

	task        *task
	resumedFrom *storedState // until anything is read or changed
	resumption  *resumption
	paused      bool // when it last settled
	pausedUntil time.Time
	pauseFailed time.Time
	leaving     bool // it is being saved for the next process, and takes no more calls
	changes     int  // 0 while it is as new
	behind      bool // it has changed since it was saved
	saveTimer   *time.Timer
	saveRest    time.Duration

	ttl        time.Duration
	lastUsed   time.Time
	deadline   time.Time // from SetDeadline
	timer      *time.Timer
	evictAfter *time.Duration // from SetEvictable

	calls, changing, commanding, reading int // in progress, by access
	kernels                              map[string]*kernelQueue
	running                              map[*running]struct{}
	processes, endedProcesses            []*Process // oldest first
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
	// Expires is when the sandbox ends, or is paused, unless it is used again.
	Expires time.Time
	// Paused says that it is saved and not running. Its next use resumes it.
	Paused bool
	// Deadline is from [Sandbox.SetDeadline], or zero. It goes on through a restart, and Pause removes it.
	Deadline time.Time
	Limits   Limits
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
	s := &Sandbox{
		manager: manager, request: request, instance: instance, created: created,
		ttl: request.Spec.Limits.TTL, lastUsed: time.Now(), removed: make(chan struct{}),
		kernels: map[string]*kernelQueue{}, running: map[*running]struct{}{},
		saved: savedFolder{durable: manager.config.StateDir != "" && !request.OneCell},
	}
	s.previews = &ownPreviews{saved: &s.saved, starting: make(chan struct{}, 1)}
	return s
}

// ID returns the id by which [Manager.Get] finds the sandbox.
func (s *Sandbox) ID() string { return s.request.ID }

// Done is closed when the sandbox has ended, or this manager has let go of it.
// A sandbox that dies while nobody uses it is noticed by the next call, or at its TTL.
func (s *Sandbox) Done() <-chan struct{} { return s.removed }

// Spec returns what the sandbox was made with, defaults included.
func (s *Sandbox) Spec() Spec { return s.latest().Spec.over(Spec{}) }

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
		Environment: spec.Environment, Metadata: maps.Clone(spec.Metadata), Created: s.created, Expires: s.expires(), Deadline: s.deadline,
		Paused: s.paused || s.manager.keeper.pausedElsewhere(s.instance), Limits: limits, Unenforced: s.manager.capabilities.Unenforced(),
	}
}

// Inspect asks the sandbox what is in it. It does not count as use.
func (s *Sandbox) Inspect(ctx context.Context) (runtime Runtime, err error) {
	err = s.call(ctx, reads, controlTimeout, func(ctx context.Context, instance Instance) error {
		runtime, err = instance.Inspect(ctx)
		return err
	})
	if errors.Is(err, errPaused) {
		state, err := readState(s.saved.folder)
		if err != nil {
			return Runtime{}, cmp.Or(s.check(), err)
		}
		return state.runtime(), nil
	}
	return runtime, err
}

// Usage measures the sandbox, cheaply enough to poll. It does not count as use, and is all zero while the sandbox is paused.
func (s *Sandbox) Usage(ctx context.Context) (usage Usage, err error) {
	err = s.call(ctx, reads, controlTimeout, func(ctx context.Context, instance Instance) error {
		usage, err = instance.Usage(ctx)
		return err
	})
	if errors.Is(err, errPaused) {
		return Usage{}, nil
	}
	return usage, err
}
