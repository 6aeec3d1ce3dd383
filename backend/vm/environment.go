package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/python/prefix"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/spares"
)

const prepareTimeout = time.Hour

// environment is one whose disk is built.
type environment struct {
	cellar.Environment
	// folder has the disk, and variables are the image's.
	folder    string
	variables []string
	kernel    kernel
}

func (b *backend) prepare(ctx context.Context, wanted cellar.Environment) (*environment, error) {
	if wanted.Dockerfile != "" {
		return nil, fmt.Errorf("%w: the vm back end builds no Dockerfile: build it, and give the image or its archive as Environment.Image", cellar.ErrUnsupported)
	}
	requirements, err := pyenv.Normalize(wanted.Packages)
	if err = cmp.Or(err, boot.CheckEnvironment(wanted)); err != nil {
		return nil, err
	}
	ready := &environment{Environment: wanted}
	if b.kernel != "" { // before any pull
		if ready.kernel, err = openKernel(b.kernel); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeoutCause(ctx, prepareTimeout, fmt.Errorf("the disk was not ready within %v: check the network", prepareTimeout))
	defer cancel()
	image, err := b.openImage(ctx, wanted.Image)
	if err == nil {
		err = b.buildDisks(ctx, ready, image, requirements)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return ready, nil
}

func (b *backend) buildDisks(ctx context.Context, ready *environment, image v1.Image, requirements []string) error {
	id, _ := image.ConfigName() // ConfigFile fails if this has
	config, err := image.ConfigFile()
	if err != nil {
		return fmt.Errorf("%w: the image's configuration cannot be read: %w", cellar.ErrInvalid, err)
	}
	if config.OS != "linux" || config.Architecture != runtime.GOARCH {
		return fmt.Errorf("%w: the image is for %.20q on %.20q: use one for linux/%s", cellar.ErrInvalid, config.OS, config.Architecture, runtime.GOARCH)
	}
	ready.variables = config.Config.Env
	ready.folder, err = b.cache.ensure(ctx, "disk", []any{diskFormat, id}, func(draft string) error {
		_, _ = fmt.Fprintln(b.progress, "Building a disk from the image")
		return writeDisk(ctx, draft, image, nil)
	})
	if err == nil && b.kernel == "" {
		ready.kernel, err = findKernel(ready.folder, filepath.Join(b.cache.folder, fetchedKernel))
	}
	if err != nil || len(requirements) == 0 {
		return err
	}
	base := *ready
	ready.folder, err = b.cache.ensure(ctx, "disk", []any{diskFormat, id, ready.Python, prefix.Recipe(requirements)}, func(draft string) error {
		packages, err := os.Create(filepath.Join(draft, "packages.tar"))
		if err != nil {
			return err
		}
		defer func() { _ = errors.Join(packages.Close(), os.Remove(packages.Name())) }()
		if err := b.install(ctx, &base, requirements, packages); err != nil {
			return err
		}
		return writeDisk(ctx, draft, image, io.NewSectionReader(packages, 0, maxPackagesSize))
	})
	return err
}

const maxPackagesSize = 12 << 30

// install runs pip in a machine, so that nothing of a package is unpacked on this one, and copies out an archive of its work.
func (b *backend) install(ctx context.Context, base *environment, requirements []string, archive io.Writer) error {
	index, err := b.packageIndex(ctx, base)
	if err != nil {
		return err
	}
	installer, err := b.startInstaller(ctx, base, index)
	if err != nil {
		return err
	}
	defer func() { _ = installer.Close(ctx) }()
	if err := prefix.Install(ctx, installer, requirements, b.progress); err != nil {
		return err
	}
	pack := fmt.Sprintf("import tarfile\nwith tarfile.open('/tmp/packages.tar', 'w') as archive: archive.add(%q)", prefix.Path)
	if _, err := prefix.Run(ctx, installer, pack, io.Discard); err != nil {
		return fmt.Errorf("cannot pack the packages: %w; put so many in the image instead", err)
	}
	packed, err := installer.ReadFile(ctx, "/tmp/packages.tar")
	if err != nil {
		return err
	}
	defer func() { _ = packed.Close() }()
	_, err = io.Copy(archive, io.LimitReader(packed, maxPackagesSize))
	return err
}

func (b *backend) startInstaller(ctx context.Context, base *environment, index *egress.Index) (*sandbox, error) {
	bare := *base
	bare.Preload, bare.Env = []string{}, nil
	limits := cellar.DefaultLimits()
	p := b.planFor(&bare, shape{Shape: spares.Shape{Memory: 1 << 30, Disk: 5 << 30, Processes: limits.Processes, CPUs: limits.CPUs}})
	p.limits.Writable = prefix.Path
	installer, err := b.startPlan(ctx, p)
	if err != nil {
		return nil, err
	}
	spec := cellar.Spec{Limits: limits, Network: cellar.Network{PackageIndex: index != nil}}
	if err := installer.Configure(ctx, spec, client.Options{Isolated: true, Index: index}); err != nil {
		return nil, errors.Join(err, installer.Close(ctx))
	}
	return installer, nil
}

func (b *backend) packageIndex(ctx context.Context, base *environment) (*egress.Index, error) {
	return b.index.Find(ctx, func() (cellar.Instance, error) { return b.startInstaller(ctx, base, nil) })
}
