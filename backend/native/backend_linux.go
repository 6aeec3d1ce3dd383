package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// forkTimeout bounds the making of one sandbox from a running template.
const forkTimeout = time.Minute

type backend struct {
	environments boot.Environments
	guestFolder  string
	cgroups      *cgroup.Tree
	users        *users
	spares       int
	forkTimeout  time.Duration
	log          warnings.Log
	// editPlan lets tests take a guard away, to show that it is what stops an access.
	editPlan func([]step) []step

	life       context.Context
	end        context.CancelFunc
	background sync.WaitGroup

	mu    sync.Mutex
	slots map[templateKey]*slot
	// unclaimed is the slot of the template that New started. The first tenant to need such a template takes it over.
	unclaimed *templateKey
}

func newBackend(ctx context.Context, config Config) (cellar.Backend, error) {
	spareCount, err := spares.Size(config.Spares)
	if err != nil {
		return nil, err
	}
	if err := checkKernel(); err != nil {
		return nil, err
	}
	users, err := findUsers()
	if err != nil {
		return nil, err
	}
	// Before any child starts: on cgroup v2 this process has to be alone to move.
	b := &backend{cgroups: cgroup.Open(), users: users, spares: spareCount, forkTimeout: forkTimeout, slots: map[templateKey]*slot{}}
	b.life, b.end = context.WithCancel(context.Background())
	b.environments, err = boot.Resolve(ctx, config.Environment, config.Environments, config.Progress)
	if err == nil {
		b.guestFolder, err = guest.Install()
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

func (b *backend) Capabilities() cellar.Capabilities {
	controllers := b.cgroups.Controllers()
	cgroups := fmt.Sprintf("cgroup v%d", controllers.Version)
	capabilities := cellar.Capabilities{
		Name: "native",
		Features: append(client.Features(),
			cellar.FeatureIsolation, cellar.FeaturePackages, cellar.FeatureMounts, cellar.FeatureWorkspaces, cellar.FeatureNetwork, cellar.FeatureRecovery,
			cellar.FeatureMemoryRecovery, cellar.FeatureMemoryLimit, cellar.FeatureDiskLimit, cellar.FeatureProcessLimit),
		Notes: map[cellar.Feature]string{
			cellar.FeatureIsolation:    "namespaces, a read-only root, no capabilities and seccomp, on the host's kernel; " + b.users.describe(),
			cellar.FeatureMemoryLimit:  "by the supervisor and an rlimit on each process, with no hard cap on the total: " + controllers.Reason,
			cellar.FeatureDiskLimit:    "by the size of a tmpfs",
			cellar.FeatureProcessLimit: "by an rlimit",
			cellar.FeatureCPULimit:     controllers.Reason,
		},
	}
	if controllers.Memory {
		capabilities.Notes[cellar.FeatureMemoryLimit] = "by the supervisor, under a hard cap from " + cgroups
	}
	if controllers.Processes {
		capabilities.Notes[cellar.FeatureProcessLimit] = "by an rlimit and " + cgroups
	}
	if controllers.CPU {
		capabilities.Features = append(capabilities.Features, cellar.FeatureCPULimit)
		capabilities.Notes[cellar.FeatureCPULimit] = "by " + cgroups
	}
	return capabilities
}

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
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

func (b *backend) create(ctx context.Context, request cellar.Request) (*sandbox, error) {
	t, err := b.template(ctx, request)
	if err != nil {
		return nil, err
	}
	defer t.release()
	ctx, cancel := context.WithTimeoutCause(ctx, b.forkTimeout, errStalled)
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

func (b *backend) Warm(ctx context.Context, request cellar.Request) error {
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

func (b *backend) Close() error {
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
