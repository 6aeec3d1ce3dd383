// Package vm runs each sandbox in a QEMU virtual machine with its own kernel, and no network device.
// It needs no engine and no root. docs/vm.md says what it protects, and what has been tested.
package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/python/prefix"
	"github.com/cellar/cellar/internal/spares"
	"github.com/cellar/cellar/internal/warnings"
)

// DefaultImage serves an environment that names no image.
const DefaultImage = "docker.io/library/python:3.13-slim"

// Config sets up the back end. The zero value runs [DefaultImage] on the kernel that [GetKernel] has fetched.
type Config struct {
	// Environment is the default one, and Environments holds others by name. An Image is a
	// registry's name for it, or an archive from `docker save` as FILE.tar or FILE.tar:TAG.
	Environment  cellar.Environment
	Environments map[string]cellar.Environment
	// Kernel is the path of a Linux kernel, such as ROOT/boot/vmlinuz-VERSION with its modules in ROOT/lib/modules/VERSION.
	// By default it is the image's own, or else the one from [GetKernel].
	Kernel string
	// Accelerator is "kvm" by default, or "hvf" on macOS. "tcg" is emulation, which is slow and no security boundary.
	Accelerator string
	// Spares is how many machines are kept ready: 2 by default, none if negative.
	Spares int
	// Progress is told about slow steps, such as pulling an image and the first boot.
	Progress io.Writer
}

type backend struct {
	qemu         *qemu
	cache        cache
	kernel       string
	progress     io.Writer
	environments map[string]*environment
	packages     map[string][]string // for Capabilities
	index        prefix.HostIndex
	spares       *spares.Pool[shape, *sandbox]
	log          warnings.Log
	running      sync.WaitGroup // QEMU's processes
}

// shape is what a spare must have in common with a request. Tenants share no saved machine.
type shape struct {
	spares.Shape
	tenant string
}

// New finds QEMU, and builds the disks that are not in the cache. The first sandbox boots a machine.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	poolSize, err := spares.Size(config.Spares)
	if err != nil {
		return nil, err
	}
	b := &backend{kernel: config.Kernel, progress: cmp.Or(config.Progress, io.Discard), environments: map[string]*environment{}}
	if b.qemu, err = findQEMU(ctx, config.Accelerator); err != nil {
		return nil, err
	}
	if b.cache.folder, err = cachedir.Path("vm"); err != nil {
		return nil, err
	}
	b.cache.sweep()
	b.spares = spares.New(poolSize, &b.log, b.newSpare)
	b.packages = boot.Packages(config.Environment, config.Environments)
	wanted := map[string]cellar.Environment{"": config.Environment}
	maps.Copy(wanted, config.Environments)
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if b.environments[name], err = b.prepare(ctx, wanted[name]); err != nil && name != "" {
			err = fmt.Errorf("environment %q: %w", name, err)
		}
		if err != nil {
			return nil, errors.Join(cmp.Or(ctx.Err(), err), b.Close())
		}
	}
	return b, nil
}

func (b *backend) Capabilities() cellar.Capabilities {
	const unshared = "a machine sees none of this one's files; attach them with Job.Files, or use the native back end"
	return cellar.Capabilities{
		Name: "vm", Packages: b.packages,
		Features: append(client.Features(), cellar.FeatureIsolation, cellar.FeaturePackages, cellar.FeatureNetwork, cellar.FeatureRecovery,
			cellar.FeatureMemoryRecovery, cellar.FeatureMemoryLimit, cellar.FeatureDiskLimit, cellar.FeatureProcessLimit, cellar.FeatureCPULimit,
			cellar.FeatureSecrets, cellar.FeatureStrictMemory, cellar.FeatureSnapshots),
		Notes: map[cellar.Feature]string{
			cellar.FeatureIsolation:    "a virtual machine with its own kernel and no network device; " + b.qemu.describe(),
			cellar.FeatureSnapshots:    client.SnapshotNote(client.ArchitectureObstacle(runtime.GOARCH)),
			cellar.FeatureMounts:       unshared,
			cellar.FeatureWorkspaces:   unshared,
			cellar.FeatureMemoryLimit:  "by the supervisor, under a cgroup in the machine and the size of its memory",
			cellar.FeatureDiskLimit:    "by the size of one tmpfs",
			cellar.FeatureProcessLimit: "by a cgroup in the machine",
			cellar.FeatureCPULimit:     "by the machine's processors, and a cgroup in it",
		},
	}
}

// admit returns a request's shape, and the options of its guest.
func (b *backend) admit(ctx context.Context, request cellar.Request) (wanted shape, options client.Options, err error) {
	b.log.Use(request.Logger)
	wanted.tenant, options = request.Tenant, client.Options{WatchMemory: true, Recovery: true, Isolated: true}
	if wanted.Shape, err = spares.ShapeOf(request.Spec, b.environments); err == nil && request.Spec.Network.PackageIndex {
		options.Index, err = b.packageIndex(ctx, b.environments[wanted.Environment])
	}
	return wanted, options, err
}

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	wanted, options, err := b.admit(ctx, request)
	if err != nil {
		return nil, err
	}
	s, err := b.spares.Claim(ctx, wanted,
		func() (*sandbox, error) { return b.start(ctx, b.environments[wanted.Environment], wanted) },
		func(ctx context.Context, s *sandbox) error {
			if err := s.machine.wake(ctx, nil); err != nil { // a spare's clock may have drifted
				return err
			}
			return s.Configure(ctx, request.Spec, options)
		})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (b *backend) Warm(ctx context.Context, request cellar.Request) error {
	wanted, _, err := b.admit(ctx, request)
	if err == nil {
		_, err = b.savedMachine(ctx, b.planFor(b.environments[wanted.Environment], wanted))
	}
	if err != nil {
		return err
	}
	return b.spares.Fill(ctx, wanted)
}

func (b *backend) Close() error {
	b.spares.Close()
	b.running.Wait()
	return nil
}
