package landlock

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/disk/cachedir"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/linux/cgroup"
)

type backend struct {
	*forked.Backend
	host
}

// host is what all of a back end's templates share.
type host struct {
	abi   int
	users *forked.Users
	// store holds a folder for each template.
	store string
	// counter is the file that counts a container's processes, of which it may have ceiling. It may be "".
	counter string
	ceiling int64
}

// sharedProcesses is replaced in tests.
var sharedProcesses = cgroup.SharedProcesses

// brokerOnly returns what a broker reads, and shows to no sandbox.
func (h host) brokerOnly() []mount {
	if h.counter == "" {
		return nil
	}
	return []mount{{real: h.counter, kind: readOnly}}
}

func newBackend(ctx context.Context, config Config) (cellar.Backend, error) {
	var h host
	var err error
	if h.abi, err = checkHost(); err != nil {
		return nil, err
	}
	if h.users, err = findUsers(); err != nil {
		return nil, err
	}
	if h.store, err = cachedir.Path("sandboxes"); err != nil {
		return nil, err
	}
	if h.store, err = filepath.EvalSymlinks(h.store); err != nil {
		return nil, err
	}
	h.counter, h.ceiling = sharedProcesses()
	removeAbandoned(h.store)
	b, err := forked.New(ctx, forked.Config{
		Environment: config.Environment, Environments: config.Environments, Spares: config.Spares, Progress: config.Progress,
		NewConfiner: h.newConfiner, Reach: reachOf,
	})
	if err != nil && ctx.Err() == nil && h.isNoexec() {
		return nil, fmt.Errorf("%w; also, %s is mounted noexec, so install any package that has compiled code in the image, or allow exec there", err, filepath.Dir(h.store))
	} else if err != nil {
		return nil, err
	}
	return &backend{b, h}, nil
}

// isNoexec is true of the tmpfs that `docker run --tmpfs` makes by default.
func (h host) isNoexec() bool {
	var system unix.Statfs_t
	return unix.Statfs(h.store, &system) == nil && system.Flags&unix.ST_NOEXEC != 0
}

func (b *backend) Capabilities() cellar.Capabilities {
	notes := map[cellar.Feature]string{
		cellar.FeatureIsolation: fmt.Sprintf("Landlock (ABI %d), seccomp and a broker, on the host's kernel and with no namespaces; %s; "+
			"code can see the host's mounts, and the size and times of a file whose path it guesses", b.abi, b.users.Describe()),
		cellar.FeatureDiskLimit:    "soft: an rlimit on each file, and the broker measures their sum",
		cellar.FeatureProcessLimit: "soft: the broker counts them",
		cellar.FeatureNetwork:      "through the proxy; a sandbox's loopback has TCP and no UDP, and the host's programs can reach its ports",
	}
	if b.users.Count > 1 {
		notes[cellar.FeatureProcessLimit] += ", under a hard cap from an rlimit"
	} else if b.Controllers().Processes {
		notes[cellar.FeatureProcessLimit] = "by the broker"
	}
	if b.isNoexec() {
		notes[cellar.FeaturePackages] = "what code installs or builds itself must be pure Python, as " + b.store + " is mounted noexec"
	}
	capabilities := b.Describe("landlock", notes)
	if !b.Controllers().Memory {
		notes[cellar.FeatureMemoryLimit] = "soft: " + notes[cellar.FeatureMemoryLimit]
	}
	return capabilities
}

// confiner confines one template and its sandboxes. Their files are all in its folder.
type confiner struct {
	host
	key    forked.Key
	root   *forked.Root
	folder *lockedFolder
	// shown is the read-only part of every sandbox's view.
	shown  []mount
	launch forked.Launch
}

func (h host) newConfiner(b *forked.Backend, key forked.Key) (forked.Confiner, error) {
	root, err := forked.NewRoot(key.Environment, b.GuestFolder, func(path string) string { return path })
	if err != nil {
		return nil, err
	}
	c := &confiner{host: h, key: key, root: root}
	if c.folder, err = newTemplateFolder(h.store); err != nil {
		return nil, err
	}
	reach := parseReach(key.Reach)
	if err = c.buildRoot(b.GuestFolder, reach); err == nil {
		err = c.checkApart(reach)
	}
	if err == nil {
		c.launch = forked.Launch{Module: "landlock.launcher", Attributes: &syscall.SysProcAttr{}, Kill: unix.SIGTERM, Root: root}
		c.launch.Plan, c.launch.Files, err = c.templatePlan(b.GuestFolder, reach)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *confiner) Launch() forked.Launch { return c.launch }

func (c *confiner) Explain(failure string) error { return explainStep(failure) }

func (c *confiner) Confine(_ context.Context, order forked.Order) (forked.Plan, error) {
	folder, err := newLockedFolder(c.folder.path)
	if err != nil {
		return forked.Plan{}, err
	}
	id := c.users.Take()
	// From here on the lock is the broker's, which outlives all the sandbox's processes.
	plan := forked.Plan{Files: []*os.File{folder.lock}, Remove: func() error {
		defer c.users.GiveBack(id)
		return folder.removeOnceFree()
	}}
	l := sandboxLayout{Order: order, confiner: c, folder: folder.path}
	if err = l.chooseUser(id); err == nil {
		err = l.buildView()
	}
	if err != nil {
		return plan, err
	}
	for _, policy := range l.policies() {
		ruleset, err := policy.Ruleset()
		if err != nil {
			return plan, err
		}
		plan.Files = append(plan.Files, ruleset)
	}
	plan.Steps = l.steps()
	return plan, nil
}

// CloneReadOnly implements [forked.ReadOnlyCloner]. Plain descriptors do here, since code can open
// or change a file again only through the broker, which refuses any that is not in its view.
func (c *confiner) CloneReadOnly(_ context.Context, _ forked.Order, folder string) (*os.File, error) {
	return os.Open(folder)
}

func (c *confiner) Close() {
	_ = c.folder.lock.Close()
	_ = c.folder.removeOnceFree() // the next start tries again
}
