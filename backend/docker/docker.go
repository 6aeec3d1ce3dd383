// Package docker runs each sandbox in a container of a Docker or Podman engine,
// which may be on another machine. docs/docker.md says what it protects.
package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/python/prefix"
	"github.com/cellar/cellar/internal/spares"
	"github.com/cellar/cellar/internal/warnings"
)

// DefaultImage serves an environment that names no image and no Dockerfile.
const DefaultImage = "docker.io/library/python:3.13-slim"

// Config sets up the back end. The zero value runs [DefaultImage] on the engine that the docker command would use.
type Config struct {
	// Host is the engine's address, such as unix:///run/podman/podman.sock. By
	// default it is DOCKER_HOST, CONTAINER_HOST, the current Docker context, or
	// the first of Docker's and Podman's usual sockets that exists.
	Host string
	// Runtime names one of the engine's runtimes, such as runsc for gVisor.
	Runtime string
	// Environment is the default one, and Environments holds others by name.
	Environment  cellar.Environment
	Environments map[string]cellar.Environment
	// Spares is how many containers are kept ready: 2 by default, none if negative.
	Spares int
	// Progress is told about slow steps, such as pulling and building images.
	Progress io.Writer
}

type backend struct {
	engine       *engine
	runtime      runtime
	progress     io.Writer
	environments map[string]prepared
	packages     map[string][]string // for Capabilities
	spares       *spares.Pool[spares.Shape, *sandbox]
	log          warnings.Log

	index prefix.HostIndex

	mu      sync.Mutex
	closed  bool
	pending sync.WaitGroup // containers that are not removed yet
}

// New reaches the engine, and pulls or builds the images that it lacks.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	poolSize, err := spares.Size(config.Spares)
	if err != nil {
		return nil, err
	}
	engine, err := reach(ctx, config.Host)
	if err != nil {
		return nil, err
	}
	b := &backend{engine: engine, progress: cmp.Or(config.Progress, io.Discard), environments: map[string]prepared{}}
	b.spares = spares.New(poolSize, &b.log, b.newSpare)
	if b.runtime, err = engine.runtime(config.Runtime); err == nil {
		err = b.prepareAll(ctx, config)
	}
	if err != nil {
		return nil, errors.Join(cmp.Or(ctx.Err(), err), b.Close())
	}
	b.pending.Go(func() { engine.sweep(label, &b.log) })
	return b, nil
}

func (b *backend) prepareAll(ctx context.Context, config Config) error {
	b.packages = boot.Packages(config.Environment, config.Environments)
	wanted := map[string]cellar.Environment{"": config.Environment}
	maps.Copy(wanted, config.Environments)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		ready, err := b.prepare(ctx, wanted[name])
		if err != nil && name != "" {
			err = fmt.Errorf("environment %q: %w", name, err)
		}
		if err != nil {
			return err
		}
		b.environments[name] = ready
	}
	return nil
}

func (b *backend) Capabilities() cellar.Capabilities {
	const (
		unshared  = "the engine need not see this machine's files; attach them with Job.Files, or use the native back end"
		noCgroups = "the engine has no cgroup controller for it; a rootless engine needs cgroup v2 with delegation"
	)
	info := b.engine.info
	capabilities := cellar.Capabilities{
		Name: "docker", Packages: b.packages,
		Features: append(client.Features(), cellar.FeatureIsolation, cellar.FeaturePackages, cellar.FeatureNetwork, cellar.FeatureSecrets, cellar.FeatureRecovery,
			cellar.FeatureMemoryRecovery, cellar.FeatureMemoryLimit, cellar.FeatureStrictMemory, cellar.FeatureDiskLimit, cellar.FeatureSnapshots),
		Notes: map[cellar.Feature]string{
			cellar.FeatureIsolation: fmt.Sprintf("a container with no network, no capabilities and a read-only root, under %s; %s",
				b.runtime.name, b.engine.describe()),
			cellar.FeatureMounts:       unshared,
			cellar.FeatureWorkspaces:   unshared,
			cellar.FeatureMemoryLimit:  "by the supervisor, with no hard cap: " + noCgroups,
			cellar.FeatureDiskLimit:    "by the size of a tmpfs, for each writable folder",
			cellar.FeatureProcessLimit: noCgroups,
			cellar.FeatureCPULimit:     noCgroups,
		},
	}
	enforce := func(feature cellar.Feature, how string) {
		capabilities.Features = append(capabilities.Features, feature)
		capabilities.Notes[feature] = how
	}
	if info.MemoryLimit {
		capabilities.Notes[cellar.FeatureMemoryLimit] = "by the supervisor, under the container's hard cap"
	}
	if info.CPUCfsQuota {
		enforce(cellar.FeatureCPULimit, "by the container's cgroup")
	}
	capabilities.Notes[cellar.FeatureSnapshots] = client.SnapshotNote(client.ArchitectureObstacle(info.Architecture))
	if b.runtime.gVisor {
		capabilities.Notes[cellar.FeatureSnapshots] = client.SnapshotNote("gVisor cannot capture a process")
		enforce(cellar.FeatureProcessLimit, "by an rlimit in gVisor's kernel")
	} else if info.PidsLimit {
		enforce(cellar.FeatureProcessLimit, "by the container's cgroup")
	}
	return capabilities
}

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	b.log.Use(request.Logger)
	shape, err := spares.ShapeOf(request.Spec, b.environments)
	if err != nil {
		return nil, err
	}
	options := client.Options{WatchMemory: true, Recovery: true, Isolated: true}
	if request.Spec.Network.PackageIndex {
		if options.Index, err = b.packageIndex(ctx, b.environments[shape.Environment]); err != nil {
			return nil, err
		}
	}
	s, err := b.spares.Claim(ctx, shape,
		func() (*sandbox, error) { return b.start(ctx, b.sandboxPlan(b.environments[shape.Environment], shape)) },
		func(ctx context.Context, s *sandbox) error { return s.Configure(ctx, request.Spec, options) })
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (b *backend) Warm(ctx context.Context, request cellar.Request) error {
	b.log.Use(request.Logger)
	shape, err := spares.ShapeOf(request.Spec, b.environments)
	if err == nil && request.Spec.Network.PackageIndex {
		_, err = b.packageIndex(ctx, b.environments[shape.Environment])
	}
	if err != nil {
		return err
	}
	return b.spares.Fill(ctx, shape)
}

func (b *backend) newSpare(ctx context.Context, shape spares.Shape) (*sandbox, error) {
	s, err := b.start(ctx, b.sandboxPlan(b.environments[shape.Environment], shape))
	if err != nil || shape.Fresh {
		return s, err
	}
	return spares.Rehearsed(ctx, s, startTimeout)
}

func (b *backend) Close() error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.spares.Close()
	b.pending.Wait()
	return b.engine.Close()
}
