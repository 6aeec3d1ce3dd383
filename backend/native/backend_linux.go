package native

import (
	"context"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/forked"
)

type backend struct {
	*forked.Backend
	users *forked.Users
}

func newBackend(ctx context.Context, config Config) (cellar.Backend, error) {
	if err := checkKernel(); err != nil {
		return nil, err
	}
	users, err := forked.FindUsers()
	if err != nil {
		return nil, err
	}
	b, err := forked.New(ctx, forked.Config{
		Environment: config.Environment, Environments: config.Environments, Spares: config.Spares, Progress: config.Progress,
		CachedImports: config.CachedImports,
		NewConfiner:   func(b *forked.Backend, key forked.Key) (forked.Confiner, error) { return newConfiner(b, key, users) },
	})
	if err != nil {
		return nil, err
	}
	return &backend{b, users}, nil
}

func (b *backend) Capabilities() cellar.Capabilities {
	return b.Describe("native", map[cellar.Feature]string{
		cellar.FeatureIsolation:    "namespaces, a read-only root, no capabilities and seccomp, on the host's kernel; " + b.users.Describe(),
		cellar.FeatureDiskLimit:    "by the size of a tmpfs",
		cellar.FeatureProcessLimit: "by an rlimit",
	})
}

// confiner puts a template and its sandboxes in namespaces.
type confiner struct {
	backend *forked.Backend
	key     forked.Key
	users   *forked.Users
	root    *rootFS
	staging string
}

func newConfiner(b *forked.Backend, key forked.Key, users *forked.Users) (*confiner, error) {
	root, err := newRootFS(key.Environment, b.GuestFolder)
	if err != nil {
		return nil, err
	}
	staging, err := cachedir.Path("root")
	return &confiner{b, key, users, root, staging}, err
}

// Launch makes the launcher PID 1 of a namespace, which ends with it.
func (c *confiner) Launch() forked.Launch {
	attributes := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID}
	c.users.MapLauncher(attributes)
	return forked.Launch{
		Module: "native.launcher", Plan: templatePlan(c.root, c.staging, c.users, c.key),
		Attributes: attributes, Kill: unix.SIGKILL, Root: c.root.Root,
	}
}

func (c *confiner) Explain(failure string) error { return explainStep(failure) }

func (c *confiner) Confine(ctx context.Context, order forked.Order) (forked.Plan, error) {
	user := c.users.Take()
	plan := forked.Plan{
		Steps:  sandboxLayout{order, c.root, user}.steps(),
		Remove: func() error { c.users.GiveBack(user); return nil },
	}
	for _, mount := range order.Mounts {
		tree, err := c.cloneFolder(ctx, order, mount, user)
		if err != nil {
			return plan, err
		}
		plan.Files = append(plan.Files, tree)
	}
	return plan, nil
}

func (c *confiner) Close() {}
