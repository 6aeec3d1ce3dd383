package docker

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	guestclient "github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/python/prefix"
)

// withPackages returns an image that has the requirements on top of base.
func (b *backend) withPackages(ctx context.Context, base prepared, requirements []string) (prepared, error) {
	hash := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", base.Image, base.Python, prefix.Recipe(requirements)))
	tag := fmt.Sprintf("localhost/cellar-packages:%x", hash[:16])
	return b.ensure(ctx, base.Environment, tag, func() error {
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
		return b.commit(ctx, installer, tag)
	})
}

// withIPython returns base as it is if nothing can be added to it.
func (b *backend) withIPython(ctx context.Context, base prepared) prepared {
	ready, err := b.withPackages(ctx, base, []string{})
	if err != nil {
		_, _ = fmt.Fprintln(b.progress, "Left out IPython, which most magics need:", err)
		return base
	}
	return ready
}

func (b *backend) startInstaller(ctx context.Context, base prepared, index *egress.Index) (*sandbox, error) {
	installer, err := b.start(ctx, b.installerPlan(base))
	if err != nil {
		return nil, err
	}
	spec := cellar.Spec{Limits: cellar.DefaultLimits(), Network: cellar.Network{PackageIndex: index != nil}}
	if err := installer.Configure(ctx, spec, guestclient.Options{Isolated: true, Index: index}); err != nil {
		return nil, errors.Join(err, installer.Close(ctx))
	}
	return installer, nil
}

// commit stops the container first, since a rootless engine may be unable to pause it.
func (b *backend) commit(ctx context.Context, installer *sandbox, tag string) error {
	_, err := b.engine.ContainerStop(ctx, installer.name, client.ContainerStopOptions{Timeout: new(0)})
	if err == nil {
		unchanged := &container.Config{} // Podman refuses a request without one
		_, err = b.engine.ContainerCommit(ctx, installer.name, client.ContainerCommitOptions{Reference: tag, NoPause: true, Config: unchanged})
	}
	if err != nil {
		return b.engine.failed("save the image with its packages", err)
	}
	return nil
}

func (b *backend) packageIndex(ctx context.Context, environment prepared) (*egress.Index, error) {
	return b.index.Find(ctx, func() (cellar.Instance, error) { return b.startInstaller(ctx, environment, nil) })
}
