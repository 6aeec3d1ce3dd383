package forked

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/linux/cgroup"
	"github.com/cellar/cellar/internal/spares"
	"github.com/cellar/cellar/internal/warnings"
)

const forkTimeout = time.Minute

// Config is a back end's own, with its way of confining.
type Config struct {
	Environment  cellar.Environment
	Environments map[string]cellar.Environment
	Spares       int
	Progress     io.Writer
	// CachedImports names the modules of a [cachedImage].
	CachedImports []string
	// NewConfiner is called for each template.
	NewConfiner func(b *Backend, key Key) (Confiner, error)
	// Reach, if set, gives a request's [Key.Reach].
	Reach func(cellar.Request) string
}

// Backend is a [cellar.Backend] and a [cellar.Warmer], but for Capabilities.
type Backend struct {
	// GuestFolder holds the guest's source on the host.
	GuestFolder string
	// ForkTimeout bounds the making of one sandbox from a running template.
	ForkTimeout time.Duration
	// EditPlan lets tests take a guard away, to show that it is what stops an access.
	EditPlan func([]Step) []Step

	config       Config
	environments boot.Environments
	cgroups      *cgroup.Tree
	spares       int
	log          warnings.Log

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu    sync.Mutex
	slots map[Key]*slot
	// unclaimed is the slot of the template that New started. The first tenant to need such a template takes it over.
	unclaimed *Key
}

// New builds the environments, and starts the default one's template.
func New(ctx context.Context, config Config) (*Backend, error) {
	if err := boot.CheckOpenFiles(); err != nil {
		return nil, err
	}
	spareCount, err := spares.Size(config.Spares)
	if err != nil {
		return nil, err
	}
	// Before any child starts: on cgroup v2 this process has to be alone to move.
	b := &Backend{cgroups: cgroup.Open(), config: config, spares: spareCount, ForkTimeout: forkTimeout, slots: map[Key]*slot{}}
	b.life, b.end = context.WithCancel(context.Background())
	b.environments, err = boot.Resolve(ctx, config.Environment, config.Environments, config.Progress)
	if err == nil {
		b.GuestFolder, err = guest.Install()
	}
	if err == nil {
		var first *template
		if first, err = b.template(ctx, cellar.Request{Spec: cellar.Spec{Limits: cellar.DefaultLimits()}}); err == nil {
			first.release()
			for key := range b.slots {
				b.unclaimed = &key
			}
			return b, nil
		}
	}
	return nil, errors.Join(err, b.Close())
}

// Controllers says which limits cgroups enforce here.
func (b *Backend) Controllers() cgroup.Controllers { return b.cgroups.Controllers() }

// Describe returns what all such back ends can do. The notes say how each limit holds without cgroups.
func (b *Backend) Describe(name string, notes map[cellar.Feature]string) cellar.Capabilities {
	controllers := b.Controllers()
	cgroups := fmt.Sprintf("cgroup v%d", controllers.Version)
	capabilities := cellar.Capabilities{
		Name: name, Packages: boot.Packages(b.config.Environment, b.config.Environments),
		Features: append(client.Features(),
			cellar.FeatureIsolation, cellar.FeaturePackages, cellar.FeatureMounts, cellar.FeatureWorkspaces, cellar.FeatureNetwork, cellar.FeatureSecrets, cellar.FeatureRecovery,
			cellar.FeatureMemoryRecovery, cellar.FeatureMemoryLimit, cellar.FeatureStrictMemory, cellar.FeatureDiskLimit, cellar.FeatureProcessLimit, cellar.FeatureSnapshots),
		Notes: notes,
	}
	notes[cellar.FeatureMemoryLimit] = "by the supervisor and an rlimit on each process, with no hard cap on the total: " + controllers.Reason
	notes[cellar.FeatureCPULimit] = controllers.Reason
	notes[cellar.FeatureSnapshots] = cmp.Or(notes[cellar.FeatureSnapshots], client.SnapshotNote(client.HostObstacle()))
	if controllers.Memory {
		notes[cellar.FeatureMemoryLimit] = "by the supervisor, under a hard cap from " + cgroups
	}
	if controllers.Processes {
		notes[cellar.FeatureProcessLimit] += " and " + cgroups
	}
	if controllers.CPU {
		capabilities.Features = append(capabilities.Features, cellar.FeatureCPULimit)
		notes[cellar.FeatureCPULimit] = "by " + cgroups
	}
	return capabilities
}

// Create implements [cellar.Backend].
func (b *Backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	instance, err := b.create(ctx, request)
	if errors.Is(err, errRetry) { // no code has run, so another try is safe
		instance, err = b.create(ctx, request)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return instance, nil
}

// errRetry marks a failure that may be due to a dead or stalled template, so that another try may succeed.
var errRetry = errors.New("cannot make a sandbox")

var errStalled = fmt.Errorf("%w: its template did not answer within %v: check that the machine is not overloaded", errRetry, forkTimeout)

func (b *Backend) create(ctx context.Context, request cellar.Request) (*sandbox, error) {
	t, err := b.template(ctx, request)
	if err != nil {
		return nil, err
	}
	defer t.release()
	hasImage := t.image.get(ctx, request) != nil
	ctx, cancel := context.WithTimeoutCause(ctx, b.ForkTimeout, errStalled)
	defer cancel()
	index, err := t.environment.PackageIndex(ctx, request.Spec.Network)
	if err != nil {
		return nil, err
	}
	options := client.Options{WatchMemory: true, Recovery: true, Isolated: true, Index: index, Unconfirmed: true}
	configure := func(ctx context.Context, s *sandbox) error {
		if s.dying() { // Configure does not wait for an answer, so it would not notice
			return fmt.Errorf("%w: its supervisor was killed", cellar.ErrLost)
		}
		return s.Configure(ctx, request.Spec, options)
	}
	fork := func() (*sandbox, error) { return t.fork(ctx, request) }
	if hasImage {
		fork = func() (*sandbox, error) { return t.image.fork(ctx, request) }
	}
	var s *sandbox
	if shape, ok := spareShape(request); ok {
		s, err = t.spares.Claim(ctx, shape, fork, configure)
	} else if s, err = fork(); err == nil {
		err = t.spares.Configure(ctx, s, configure)
	}
	if errors.Is(err, cellar.ErrLost) {
		return nil, t.retryable(ctx, err.Error())
	}
	return s, err
}

// Warm implements [cellar.Warmer].
func (b *Backend) Warm(ctx context.Context, request cellar.Request) error {
	t, err := b.template(ctx, request)
	if err != nil {
		return err
	}
	defer t.release()
	if _, err := t.environment.PackageIndex(ctx, request.Spec.Network); err != nil {
		return err
	}
	if shape, ok := spareShape(request); ok {
		return t.spares.Fill(ctx, shape)
	}
	return nil
}

// Close implements [cellar.Backend].
func (b *Backend) Close() error {
	b.mu.Lock()
	b.end()
	var templates []*template
	for _, s := range b.slots {
		if s.current != nil {
			templates = append(templates, s.current)
			s.current = nil
		}
	}
	b.mu.Unlock()
	for _, t := range templates {
		t.kill() // its sandboxes are closed, and need not be waited for first
	}
	for _, t := range templates {
		t.retire()
	}
	b.background.Wait()
	return b.cgroups.Close()
}
