package cellar

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
	"weak"
)

// Config sets up a [Manager]. The zero value works.
type Config struct {
	// Spec is the default for every sandbox.
	Spec Spec
	// MaxSandboxes caps the live sandboxes of all tenants together: 1,000. Paused ones do not count.
	MaxSandboxes int
	// WorkspaceDir, if set, makes each key's workspace a plain folder below it,
	// which is there again after a TTL or a restart. It stays until
	// [Manager.RemoveWorkspace].
	WorkspaceDir string
	// StateDir, if set, is a folder in which sandboxes and snapshots outlast the TTL
	// and this process. An idle sandbox is then paused, each is saved a few seconds after
	// use and at [Manager.Close], and the next manager has them under the same ids and
	// keys. Without it, snapshots and paused sandboxes last until the manager closes.
	StateDir string
	// Retention is how long a paused sandbox or a snapshot is kept unused: 30 days.
	Retention time.Duration
	// StateQuota is the bytes of saved state that each tenant may have: 64 GiB.
	StateQuota int64
	// Budget, if set, bounds the memory and the disk of all sandboxes together. &Budget{} goes by the machine.
	Budget *Budget
	// Observe, if set, is called as each cell or command starts. The call goes
	// on under the context it returns, and its function gets the outcome.
	Observe func(context.Context, Call) (context.Context, func(*Result, error))
	// OnEvent, if set, hears of each step in each sandbox's life, in order for
	// one sandbox. The call that caused the step waits for it.
	OnEvent func(Event)
	// Logger, if set, gets those events, and failures that have no caller to go
	// to, such as a template's death or a sandbox that could not be removed.
	Logger *slog.Logger
	// LogKeys adds each sandbox's key and metadata, which may identify a person, to the events in the log.
	LogKeys bool
}

// Call describes a cell or a command to [Config.Observe].
type Call struct {
	Sandbox Info
	Code    string
	Shell   bool
	// Background is set for a command from [Sandbox.Start].
	Background bool
	// Kernel is empty for a command.
	Kernel string
	// OneCell says that the sandbox is a throw-away one, from [Manager.RunOnce].
	OneCell bool
	// SandboxDone is the sandbox's [Sandbox.Done].
	SandboxDone <-chan struct{}
	// Listen adds a listener for the output, as [WithOutput] does. It may be
	// called only until Observe returns.
	Listen func(func(Output))
}

const (
	defaultMaxSandboxes = 1000
	maxKeySize          = 512
)

// Manager keeps one sandbox per conversation. It is safe for concurrent use.
type Manager struct {
	*shared
	tenant  string
	account account
	judges  *judges

	// These are guarded by shared.mu.
	live    int // counts sandboxes that are being made, too
	byID    map[string]*Sandbox
	byKey   map[string]*Sandbox
	pending map[string]chan struct{} // keys whose sandbox is being made or removed
}

// shared is what a manager has in common with its tenants.
type shared struct {
	backend      Backend
	keeper       keeper
	capabilities Capabilities
	config       Config
	closing      context.Context
	beginClosing context.CancelFunc
	closeOnce    func() error
	work         sync.WaitGroup // one for each sandbox that is being made, live or being removed
	store        lazyStore
	saves        chan struct{} // has a value for each save that nobody asked for
	memory       *memoryBudget
	shortages    shortages

	mu       sync.Mutex
	total    int
	all      map[*Sandbox]struct{}
	ended    endings
	quotas   map[string]int
	secrets  map[string][]Secret
	shares   map[string]Share
	revisers map[string]func(Spec) (Spec, error)
	// A tenant's manager is freed once neither a caller nor a sandbox holds it.
	tenants map[string]weak.Pointer[Manager]
}

// NewManager returns a manager that owns backend, and closes it in [Manager.Close].
func NewManager(backend Backend, config Config) *Manager {
	config.MaxSandboxes = cmp.Or(config.MaxSandboxes, defaultMaxSandboxes)
	config.Logger = cmp.Or(config.Logger, discardLog)
	config.Retention, config.StateQuota = cmp.Or(config.Retention, defaultRetention), cmp.Or(config.StateQuota, defaultStateQuota)
	s := &shared{
		secrets: map[string][]Secret{}, revisers: map[string]func(Spec) (Spec, error){}, saves: make(chan struct{}, 2*runtime.GOMAXPROCS(0)),
		backend: backend, keeper: keeperOf(backend), capabilities: backend.Capabilities(), config: config,
		all: map[*Sandbox]struct{}{}, quotas: map[string]int{}, tenants: map[string]weak.Pointer[Manager]{},
	}
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	s.shares, s.shortages.counts = map[string]Share{}, map[Shortage]int64{}
	s.memory = newMemoryBudget(s)
	s.closeOnce = sync.OnceValue(s.close)
	return (&Manager{shared: s}).Tenant("", 0)
}

// Tenant returns the manager for one tenant's sandboxes. It has keys and ids of
// its own, and shares no template with another tenant. A quota above 0 caps its
// live sandboxes from now on, one below 0 lifts the cap, and 0 changes nothing.
// The manager from [NewManager] is tenant "".
func (m *Manager) Tenant(name string, quota int) *Manager {
	m.mu.Lock()
	defer m.mu.Unlock()
	tenant := m.tenants[name].Value()
	if tenant == nil {
		tenant = &Manager{
			shared: m.shared, tenant: name, account: newAccount(), judges: newJudges(),
			byID: map[string]*Sandbox{}, byKey: map[string]*Sandbox{}, pending: map[string]chan struct{}{},
		}
		m.tenants[name] = weak.Make(tenant)
		if name != "" {
			runtime.AddCleanup(tenant, m.forgetTenant, name)
		}
	}
	if quota > 0 {
		m.quotas[name] = quota
	} else if quota < 0 {
		delete(m.quotas, name)
	}
	return tenant
}

func (s *shared) forgetTenant(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tenants[name].Value() == nil { // otherwise it has come back
		delete(s.tenants, name)
	}
}

// Capabilities says what the back end can do.
func (m *Manager) Capabilities() Capabilities {
	c := m.capabilities
	c.Features, c.Notes, c.Network = slices.Clone(c.Features), maps.Clone(c.Notes), c.Network.over(Network{})
	c.Packages = maps.Clone(c.Packages)
	return c
}

// Spec returns the default spec, with every limit filled in.
func (m *Manager) Spec() Spec {
	spec := Spec{}.over(m.defaults())
	spec.Limits, spec.Network = spec.Limits.or(m.capabilities.Limits).or(DefaultLimits()), spec.Network.over(m.capabilities.Network)
	return spec
}

// Sandbox returns the sandbox of the conversation with this key, and makes it
// on first use. If the key's last sandbox expired or died, the new one's first
// result says so, with [StateLost].
func (m *Manager) Sandbox(ctx context.Context, key string) (*Sandbox, error) {
	if key == "" {
		return nil, errorf(ErrInvalid, "the key is empty: give the conversation's id, or use Open for a sandbox without one")
	}
	sandbox, _, err := m.Open(ctx, key, Spec{})
	return sandbox, err
}

// Open is [Manager.Sandbox] with a spec, which is laid over the default one and
// counts only if the sandbox is made now. An empty key always makes a sandbox.
func (m *Manager) Open(ctx context.Context, key string, spec Spec) (sandbox *Sandbox, created bool, err error) {
	if err := m.capabilities.require(FeatureState); err != nil {
		return nil, false, err
	}
	if len(key) > maxKeySize || !utf8.ValidString(key) {
		return nil, false, errorf(ErrInvalid, "the key is malformed: give at most %d bytes of UTF-8", maxKeySize)
	}
	if key != "" {
		existing, release, err := m.claim(ctx, key)
		if err != nil {
			return nil, false, err
		} else if existing != nil {
			existing.request.own.late.bind(spec.Functions)
			return existing, false, existing.remind(ctx, spec.Secrets)
		}
		defer release()
	}
	for range maxRaces {
		if sandbox, created, err = m.findOrCreate(ctx, key, spec); !errors.Is(err, errKeyTaken) {
			break
		}
	}
	return sandbox, created, err
}

// maxRaces bounds how often another process may take a key between the search and the making.
const maxRaces = 5

func (m *Manager) findOrCreate(ctx context.Context, key string, spec Spec) (sandbox *Sandbox, created bool, err error) {
	request, err := m.request(key, spec)
	if err != nil {
		return nil, false, err
	}
	if key != "" {
		query := request
		query.ID = ""
		sandbox, err := m.keeper.find(ctx, m, query)
		if err == nil {
			err = sandbox.remind(ctx, spec.Secrets)
		}
		if !isGone(err) {
			return sandbox, false, err
		}
		if errors.Is(err, ErrExpired) || errors.Is(err, ErrLost) {
			m.mu.Lock()
			if !m.ended.has(m.tenant, key) || m.config.StateDir == "" { // the store knows less than this process saw
				m.ended.add(m.tenant, "", key, err)
			}
			m.mu.Unlock()
		}
	}
	if request.Spec.Snapshot != "" {
		if request, err = m.newRequest(ctx, key, spec); err != nil {
			return nil, false, err
		}
	}
	if sandbox, err = m.create(ctx, request); err != nil {
		return nil, false, err
	}
	return sandbox, true, nil
}

// Get returns the sandbox with this id, without counting as use. It returns
// ErrExpired or ErrLost for one that ended lately, and otherwise ErrNotFound.
func (m *Manager) Get(ctx context.Context, id string) (*Sandbox, error) {
	m.mu.Lock()
	sandbox, cause := m.byID[id], m.ended.causeOf(m.tenant, id)
	m.mu.Unlock()
	if sandbox != nil {
		m.keeper.refresh(ctx, sandbox)
		if cause = sandbox.check(); cause == nil {
			return sandbox, nil
		} else if !sandbox.saved.durable || !errors.Is(cause, ErrLost) { // one that died goes on from its last save
			return nil, cause
		}
		<-sandbox.removed
	}
	if isID(id) {
		query, err := m.request("", Spec{})
		if err != nil {
			return nil, err
		}
		query.ID = id
		if sandbox, err = m.keeper.find(ctx, m, query); !errors.Is(err, ErrNotFound) {
			return sandbox, err
		}
	}
	return nil, cmp.Or(cause, errorf(ErrNotFound, "there is no sandbox %.64q: it was closed, or never made", id))
}

func isID(id string) bool {
	return id != "" && len(id) <= 63 && strings.Trim(id, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}

// List describes the live sandboxes, oldest first.
func (m *Manager) List(ctx context.Context) ([]Info, error) {
	infos, err := m.keeper.list(ctx, m)
	if err != nil {
		return nil, err
	}
	infos = append([]Info{}, infos...)
	slices.SortFunc(infos, func(a, b Info) int { return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID)) })
	return infos, nil
}

// Warm checks spec and gets the back end ready for sandboxes like it, so that
// the first of them is as quick as the rest.
func (m *Manager) Warm(ctx context.Context, spec Spec) error {
	request, err := m.request("", spec)
	if err != nil {
		return err
	}
	ctx, release, err := m.hold(ctx)
	if err != nil {
		return err
	}
	defer release()
	if m.config.StateDir != "" {
		if _, err := m.tenantStore(); err != nil {
			return err
		}
	}
	if warmer, ok := m.backend.(Warmer); ok {
		return warmer.Warm(ctx, request)
	}
	return nil
}

// Close closes every tenant's sandboxes and then the back end. Sandboxes that
// can outlive this process (see [Finder]) are left running until their TTL,
// and with [Config.StateDir] all are interrupted and saved.
// On a named tenant it closes only that one's sandboxes, and more can be made.
func (m *Manager) Close() error {
	if m.tenant == "" {
		return m.closeOnce()
	}
	return m.endAll(m.held())
}

// HasStateDir reports whether [Config.StateDir] is set. A [Finder] keeps its sandboxes without one.
func (m *Manager) HasStateDir() bool { return m.config.StateDir != "" }

// held returns the tenant's sandboxes that this process holds.
func (m *Manager) held() []*Sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.byID))
}

func (s *shared) close() error {
	s.mu.Lock()
	s.beginClosing()
	sandboxes := slices.Collect(maps.Keys(s.all))
	s.mu.Unlock()
	err := s.endAll(sandboxes)
	s.work.Wait()
	return errors.Join(err, s.backend.Close(), s.store.close())
}

func (s *shared) endAll(sandboxes []*Sandbox) error {
	failures := make([]error, len(sandboxes))
	var closers sync.WaitGroup
	// If the process is killed before it is done, those that were saved already lose nothing.
	var unsaved sync.WaitGroup
	unsaved.Add(len(sandboxes))
	for i, sandbox := range sandboxes {
		closers.Go(func() {
			if sandbox.saved.durable {
				failures[i] = sandbox.saveAndLeave(&unsaved)
			} else {
				unsaved.Done()
			}
			failures[i] = errors.Join(failures[i], sandbox.end(s.keeper.letGo(sandbox, errManagerClosed)))
		})
	}
	closers.Wait()
	return errors.Join(failures...)
}
