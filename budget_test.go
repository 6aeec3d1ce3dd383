package cellar_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

const mib = 1 << 20

// machine is a fake whose sandboxes hold the memory that the cell "hold MIB" says, and their files.
type machine struct {
	*cellartest.Fake
	size int64

	mu        sync.Mutex
	instances []*holder
	caps      map[string]int64
}

type holder struct {
	cellar.Instance
	tenant    string
	held, cpu atomic.Int64
}

func (m *machine) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	instance, err := m.Fake.Create(ctx, request)
	made := &holder{Instance: instance, tenant: request.Tenant}
	made.held.Store(mib)
	made.cpu.Store(int64(time.Hour)) // which is not its user's
	m.mu.Lock()
	defer m.mu.Unlock()
	m.instances = append(m.instances, made)
	return made, err
}

func (m *machine) Memory() cellar.MemoryReading {
	m.mu.Lock()
	defer m.mu.Unlock()
	reading := cellar.MemoryReading{Size: m.size, Available: m.size, Tenants: map[string]int64{}}
	for _, each := range m.instances {
		reading.Available -= each.MemoryHeld()
		reading.Tenants[each.tenant] += each.MemoryHeld()
	}
	return reading
}

func (m *machine) CapMemory(tenant string, bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.caps[tenant] = bytes
}

func (h *holder) CPUTime() time.Duration { return time.Duration(h.cpu.Load()) }

func (h *holder) Usage(context.Context) (cellar.Usage, error) {
	return cellar.Usage{Memory: h.MemoryHeld()}, h.Err()
}

func (h *holder) MemoryHeld() int64 {
	if h.Err() != nil {
		return 0
	}
	return h.held.Load()
}

func (h *holder) Execute(ctx context.Context, execution cellar.Execution) (*cellar.Result, error) {
	if words := strings.Fields(execution.Code); len(words) > 1 && words[0] == "hold" {
		size, _ := strconv.ParseInt(words[1], 10, 64)
		h.held.Store(size * mib)
	}
	h.cpu.Add(int64(time.Second))
	return h.Instance.Execute(ctx, execution)
}

type holdingWriter struct{ *holder }

func (w holdingWriter) Write(p []byte) (int, error) {
	w.held.Add(int64(len(p)))
	return len(p), nil
}

func (h *holder) WriteFile(_ context.Context, _ string, content io.Reader) error {
	size, err := io.Copy(holdingWriter{h}, content)
	if err != nil {
		h.held.Add(-size)
	}
	return err
}

type lockedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// crowd is two tenants on a machine of 1,200 MiB.
type crowd struct {
	ann, bob *rig
	machine  *machine
	log      *lockedLog
}

func newCrowd(t *testing.T, config cellar.Config, features []cellar.Feature) crowd {
	fake, log := &cellartest.Fake{Features: features}, &lockedLog{}
	backend := &machine{Fake: fake, size: 1200 * mib, caps: map[string]int64{}}
	config.Spec.Limits.Memory, config.Logger = 400*mib, slog.New(slog.NewTextHandler(log, nil))
	r := rigOn(t, backend, fake, config)
	return crowd{&rig{r.Tenant("ann", 0), t, fake}, &rig{r.Tenant("bob", 0), t, fake}, backend, log}
}

var cannotPause = []cellar.Feature{cellar.FeatureState, cellar.FeatureFiles, cellar.FeatureMemoryLimit}

func budgeted() cellar.Config { return cellar.Config{Budget: &cellar.Budget{}} }

func (c crowd) count(action string) int64 {
	return c.ann.Load().Shortages[cellar.Shortage{Resource: "memory", Action: action}]
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestTheLongestIdleArePausedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, budgeted(), nil)
		for _, key := range []string{"oldest", "older", "newest"} {
			c.bob.run(key, "hold 280")
			pass(time.Minute)
		}
		wantEqual(t, "the pauses while nobody needs room", c.count("paused"), 0)
		wantOutcome(t, c.ann.run("key", "hold 100"), cellar.StatusOK, cellar.StateKept)
		for key, want := range map[string]bool{"oldest": true, "older": false, "newest": false} {
			wantEqual(t, "whether "+key+" is paused", c.bob.sandbox(key).Info().Paused, want)
		}
		wantEqual(t, "its next cell", c.bob.run("oldest", "1").Status, cellar.StatusOK)
		wantEqual(t, "the refusals and stops", c.count("refused")+c.count("stopped"), 0)
		wantParts(t, c.log.String(), `msg="the server was full" resource=memory action=paused tenant=bob`)
	})
}

func TestUploadsAreRefusedBeforeAnyoneIsStopped(t *testing.T) {
	for name, config := range map[string]cellar.Config{"with a budget": budgeted(), "without": {}} {
		synctest.Test(t, func(t *testing.T) {
			c := newCrowd(t, config, cannotPause)
			c.bob.run("idle", "hold 100")
			var refusals error
			for n := range 4 {
				refusals = errors.Join(refusals, c.ann.sandbox(strconv.Itoa(n)).WriteFile(t.Context(), "a", io.LimitReader(zeros{}, 300*mib)))
			}
			if pass(time.Second); config.Budget == nil {
				wantEqual(t, "whether the machine overflows "+name, refusals == nil && c.machine.Memory().Available < 0, true)
				return
			}
			wantError(t, refusals, cellar.ErrFull, "the server was full", "share")
			wantError(t, refusals, cellar.ErrServerFull)
			wantOutcome(t, c.bob.run("idle", "hold 400"), cellar.StatusOK, cellar.StateKept)
			pass(time.Minute)
			wantEqual(t, "the refusals", c.count("refused"), 2)
			wantEqual(t, "the sandboxes", len(c.ann.Account().Sandboxes)+len(c.bob.Account().Sandboxes), 5)
		})
	}
}

func TestTheTenantFurthestOverItsShareIsStopped(t *testing.T) {
	for loser, annsShare := range map[string]int64{"ann": 0, "bob": 900 * mib} {
		synctest.Test(t, func(t *testing.T) {
			c := newCrowd(t, budgeted(), nil)
			c.ann.SetShare(cellar.Share{Memory: annsShare})
			small, large, bobs := c.ann.sandbox("small"), c.ann.sandbox("large"), c.bob.sandbox("key")
			calls := map[string]*call{}
			calls["small"] = start(t.Context(), small.Kernel(""), "hold 300 hang")
			calls["ann"] = start(t.Context(), large.Kernel(""), "hold 420 hang")
			pass(time.Second)
			wantEqual(t, "the stops while there is room", c.count("stopped"), 0)
			c.machine.mu.Lock()
			if annsShare == 0 && c.machine.caps["ann"] > 900*mib {
				t.Errorf("ann may grow to %d MiB, which leaves bob too little", c.machine.caps["ann"]/mib)
			}
			c.machine.mu.Unlock()

			calls["bob"] = start(t.Context(), bobs.Kernel(""), "hold 390 hang")
			result := calls[loser].wait(t)
			wantOutcome(t, result, cellar.StatusCrashed, cellar.StateLost, "the server was full", "furthest over its share")
			wantEqual(t, "whether the server was full", result.ServerFull, true)
			pass(10 * time.Second)
			wantEqual(t, "the stops", c.count("stopped"), 1)
			wantEqual(t, "the sandboxes", len(c.ann.Account().Sandboxes)+len(c.bob.Account().Sandboxes), 2)
			wantParts(t, c.log.String(), "action=stopped tenant="+loser)
		})
	}
}

// container is a machine without cgroups, where some memory belongs to no sandbox.
type container struct {
	*machine
	unseen atomic.Int64
}

func (c *container) Memory() cellar.MemoryReading {
	reading := c.machine.Memory()
	return cellar.MemoryReading{Size: reading.Size, Available: reading.Available - c.unseen.Load()}
}

func TestAnIdleSandboxOutlastsMemoryThatIsOnItsWayBack(t *testing.T) {
	for shortage, survives := range map[time.Duration]bool{500 * time.Millisecond: true, 5 * time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			fake := &cellartest.Fake{Features: cannotPause}
			backend := &container{machine: &machine{Fake: fake, size: 600 * mib, caps: map[string]int64{}}}
			r := rigOn(t, backend, fake, budgeted())
			r.run("idle", "hold 50")
			backend.unseen.Store(540 * mib)
			pass(shortage)
			wantEqual(t, "whether it survives for "+shortage.String(), r.liveInstances() == 1, survives)
		})
	}
}

func TestAKillForTheServersLackIsNotBlamedOnTheLimit(t *testing.T) {
	c := newCrowd(t, cellar.Config{}, nil)
	result := c.ann.answer(cellar.Result{Status: cellar.StatusOutOfMemory, ServerFull: true})
	wantParts(t, result.Hint, "The server was full")
	wantEqual(t, "whether the limit is named", strings.Contains(result.Hint, "400 MiB"), false)
	wantEqual(t, "the stops", c.count("stopped"), 1)
	result = c.ann.answer(cellar.Result{Status: cellar.StatusError, ServerFull: true, Stderr: "No space left on device"})
	wantEqual(t, "whether the disk limit is named", strings.Contains(result.Hint, "1 GiB"), false)
}

func TestEachStepLeavesAUsageRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCrowd(t, cellar.Config{LogKeys: true}, nil)
		sandbox, _, err := c.ann.Open(t.Context(), "key", cellar.Spec{Metadata: map[string]string{"user": "u7"}})
		must(t, err)
		c.ann.answer(cellar.Result{CPUMS: 1, PeakMemoryBytes: 77})
		pass(time.Minute)
		must(t, sandbox.Pause(t.Context()))
		pass(time.Minute)
		c.ann.run("key", "1")
		must(t, sandbox.Reset(t.Context()))
		c.ann.run("key", "1")
		must(t, sandbox.Close())
		c.ann.run("other", "1")
		wantParts(t, c.log.String(), `msg="sandbox made"`,
			`msg="sandbox paused" sandbox=`+sandbox.ID()+" tenant=ann executions=1 cpu_ms=1000 running_ms=60000 peak_memory_bytes=77 key=key metadata=map[user:u7]",
			`msg="sandbox closed" sandbox=`+sandbox.ID()+" tenant=ann executions=3 cpu_ms=3000 running_ms=60000 ")
		account := c.ann.Account()
		wantEqual(t, "ann's totals", account.Totals, cellar.Totals{Executions: 4, CPUTime: 4 * time.Second, RunningTime: time.Minute, PeakMemory: 77})
		wantEqual(t, "ann's sandboxes", [2]int{account.Made, len(account.Sandboxes)}, [2]int{2, 1})
		wantEqual(t, "bob's totals", c.bob.Account().Totals, cellar.Totals{})
	})
}

func TestBackgroundCommandsShareABoundOnMemory(t *testing.T) {
	r := newRig(t, cellar.Config{})
	line := "hang" + strings.Repeat(" ", 4*mib-4)
	var err error
	for n := 0; err == nil && n < 40; n++ {
		_, err = r.sandbox("key").Start(t.Context(), line)
	}
	wantError(t, err, cellar.ErrFull, "memory")
	first := r.sandbox("key").Commands()[0]
	first.Kill()
	<-first.Done()
	must(t, second(r.sandbox("key").Start(t.Context(), line)))
}
