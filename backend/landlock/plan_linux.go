package landlock

import (
	"encoding/hex"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
	"github.com/cellar/cellar/internal/linux/landlock"
	"github.com/cellar/cellar/internal/linux/seccomp"
)

// This file is the confinement, in order. The guest's landlock/steps.py carries
// the steps out, and ends the process if any fails.

type step = forked.Step

// brokerThreads is the room that an rlimit on processes leaves for the broker.
const brokerThreads = 16

var (
	newStep        = forked.NewStep
	brokerFilter   = sync.OnceValue(seccomp.Broker)
	brokeredFilter = sync.OnceValue(func() string { return hex.EncodeToString(seccomp.Brokered()) })
)

// launch is what the guest's landlock/launcher.py reads.
type launch struct {
	Steps []step `json:"steps"`
	// Folder is removed when the launcher ends.
	Folder    string            `json:"folder"`
	Layer     string            `json:"layer"`
	Env       map[string]string `json:"env"`
	Arguments []string          `json:"arguments"`
}

// templatePlan confines a template before it runs any package's code. It has no
// broker, so it sees real paths, and it keeps what its children's brokers will need.
func (c *confiner) templatePlan(guestFolder string, reach []cellar.Mount) (launch, []*os.File, error) {
	layer, home, environment := c.folder.path+"/venv", c.folder.path+"/home", c.key.Environment
	mounts := append(slices.Concat(c.shown, c.brokerOnly()), mount{real: c.folder.path, kind: scratch})
	for _, m := range reach {
		mounts = append(mounts, hostMount(m))
	}
	ruleset, err := landlock.Policy{ABI: c.abi, Rules: brokerRules(mounts), TCP: true}.Ruleset()
	if err != nil {
		return launch{}, nil, err
	}
	held, err := unix.FcntlInt(c.folder.lock.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		_ = ruleset.Close()
		return launch{}, nil, fmt.Errorf("cannot start a template: %w", err)
	}
	var kept int
	if c.users.Foreign() {
		kept = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_DAC_OVERRIDE
	}
	variables := c.root.Variables(c.key.Threads)
	maps.Copy(variables, map[string]string{"HOME": home, "TMPDIR": home})
	plainPaths := slices.DeleteFunc([]string{guestFolder, environment.PipWheel}, func(path string) bool { return path == "" })
	return launch{
		Steps: []step{
			forked.MakeLayer(layer, layer, environment.Executable, append([]string{}, environment.SiteDirs...), plainPaths),
			newStep("mkdir", home),
			forked.NewKeyring(),
			forked.Rlimit(unix.RLIMIT_CORE, 1, 1), // 1, unlike 0, also stops dumps to a host's crash handler
			newStep("keep_capabilities", kept),
			newStep("landlock", 0),
			forked.FilterCalls(brokerFilter()),
			newStep("try_broker"),
		},
		Folder: c.folder.path, Layer: layer, Env: variables,
		Arguments: append([]string{forked.LayerPath}, environment.Preload...),
	}, []*os.File{ruleset, os.NewFile(uintptr(held), "lock")}, nil
}

// sandboxLayout is what the plan of one sandbox depends on.
type sandboxLayout struct {
	forked.Order
	*confiner
	folder      string
	user, group int
	ownsUser    bool
	view        []mount
}

// chooseUser takes the id that is on offer, unless there are mounts. No id can be mapped
// without a namespace, so code then runs as their owner, a writable one's if there is one.
func (l *sandboxLayout) chooseUser(id int) error {
	l.user, l.group = os.Geteuid(), os.Getegid()
	if !l.users.Foreign() {
		return nil
	}
	if len(l.Mounts) == 0 {
		l.user, l.group, l.ownsUser = l.users.First+id, l.users.First+id, id != 0
		return nil
	}
	first := l.Mounts[max(0, slices.IndexFunc(l.Mounts, func(m cellar.Mount) bool { return !m.ReadOnly }))]
	var info unix.Stat_t
	if err := unix.Stat(first.Host, &info); err != nil {
		return fmt.Errorf("%w: cannot mount %s: %w", cellar.ErrInvalid, first.Host, err)
	}
	l.user, l.group = int(info.Uid), int(info.Gid)
	return nil
}

// policies returns the broker's and the code's. Being nested, they keep code from the broker's memory.
func (l *sandboxLayout) policies() []landlock.Policy {
	return []landlock.Policy{
		{ABI: l.abi, Rules: brokerRules(append(slices.Concat(l.view, l.brokerOnly()), mount{real: l.own("/proc"), kind: scratch})), TCP: true},
		{ABI: l.abi, Rules: codeRules(l.view)},
	}
}

// steps confines a template's child, which stays as the broker, and then that one's child, the supervisor.
func (l *sandboxLayout) steps() []step {
	folderLock, brokerRuleset, codeRuleset := l.FirstFile, l.FirstFile+1, l.FirstFile+2
	limits, variables := l.Spec.Limits, l.root.Variables(l.key.Threads)
	steps := []step{newStep("open_view", l.view, l.own("/proc")), newStep("call", "chdir", l.own(forked.LayerPath))}
	if l.users.Foreign() {
		steps = append(steps, newStep("drop_groups"), newStep("change_user", l.user, l.group))
	}
	steps = append(steps,
		newStep("keep_capabilities", 0),
		newStep("landlock", brokerRuleset),
		l.root.LayerStep("."),
		newStep("start_broker", folderLock, map[string]any{
			"disk": limits.Disk, "processes": limits.Processes, "reserve": forked.SupervisorProcesses, "numbers": callNumbers(),
			"counter": l.counter, "ceiling": l.ceiling,
		}),

		forked.NewSession(),
		newStep("landlock", codeRuleset),
		forked.Rlimit(unix.RLIMIT_FSIZE, limits.Disk, limits.Disk),
	)
	steps = append(steps, l.Rlimits()...)
	if l.ownsUser { // this counts all of a user's processes
		most := int64(limits.Processes + forked.SupervisorProcesses + brokerThreads)
		steps = append(steps, forked.Rlimit(unix.RLIMIT_NPROC, most, most))
	}
	return append(append(steps, forked.Allowlist()...),
		newStep("hand_over", brokeredFilter()),
		newStep("move_in", variables["HOME"], variables["TMPDIR"]),
		forked.CloseDescriptors(),
	)
}

var callNumbers = sync.OnceValue(seccomp.Numbers)
