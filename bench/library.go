package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
)

// settleTime lets the last sandbox's removal, and the next spare's making, finish off the clock.
const settleTime = 100 * time.Millisecond

// withManager runs use on the native back end, with its default confinement and limits.
func (b *bench) withManager(ctx context.Context, spares int, use func(*cellar.Manager) error) error {
	return b.withConfig(ctx, spares, cellar.Config{}, use)
}

func (b *bench) withConfig(ctx context.Context, spares int, config cellar.Config, use func(*cellar.Manager) error) error {
	backend, err := native.New(ctx, native.Config{Environment: cellar.Environment{Python: b.python}, Spares: spares})
	if err != nil {
		return err
	}
	manager := cellar.NewManager(backend, config)
	defer func() { _ = manager.Close() }()
	if err := manager.Warm(ctx, cellar.Spec{}); err != nil {
		return err
	}
	return use(manager)
}

func run(ctx context.Context, sandbox *cellar.Sandbox, code string, options ...cellar.Option) error {
	result, err := sandbox.Run(ctx, code, options...)
	if err == nil && result.Status != cellar.StatusOK {
		err = fmt.Errorf("a cell ended as %s: %+v", result.Status, result.Error)
	}
	return err
}

func open(ctx context.Context, manager *cellar.Manager, spec cellar.Spec, firstCell string) (*cellar.Sandbox, error) {
	sandbox, _, err := manager.Open(ctx, "", spec)
	if err != nil {
		return nil, err
	}
	return sandbox, run(ctx, sandbox, firstCell)
}

func benchWarm(ctx context.Context, b *bench) error {
	const makeFiles = "\nimport os\nfor d in range(100):\n    os.mkdir(f'd{d}')\n    for f in range(100): open(f'd{d}/f{f}.txt', 'w').close()"
	return b.withManager(ctx, -1, func(manager *cellar.Manager) error {
		ours := func(label, firstCell string, count int, options ...cellar.Option) *contender {
			return &contender{label: label, round: func() (samples, error) {
				sandbox, err := open(ctx, manager, cellar.Spec{}, firstCell)
				if err != nil {
					return nil, err
				}
				defer func() { _ = sandbox.Close(); time.Sleep(settleTime) }()
				return measureWarm(count, func() error { return run(ctx, sandbox, trivialCell, options...) })
			}}
		}
		ipykernel := b.peerContender(ctx, "ipykernel: warm trivial cell", "ipykernel_warm", 200, trivialCell)
		kern := b.peerContender(ctx, "kern: warm trivial cell", "kern_warm", 1000, trivialCell)
		warm := ours("Cellar: warm trivial cell", dataCell, 1000)
		manyFiles := ours("Cellar: the same with 10,000 files in the workspace", dataCell+makeFiles, 1000)
		all := []*contender{warm, ipykernel, manyFiles}
		javaScript := ours("Cellar: warm trivial JavaScript cell", "", 1000, cellar.WithLanguage(cellar.JavaScript))
		if _, err := javaScript.round(); err != nil {
			fmt.Println("JavaScript does not run here:", err)
		} else {
			all = append(all, javaScript)
		}
		if err := b.against(all, kern, "kern", 0.5); err != nil {
			return err
		}
		b.atLeast("ipykernel ÷ Cellar", ipykernel.taken.median()/warm.taken.median(), 30)
		if javaScript.taken != nil {
			b.atMost("JavaScript ÷ Python", javaScript.taken.median()/warm.taken.median(), 2)
		}
		b.atMost("ms that 10,000 files add", 1000*(manyFiles.taken.median()-warm.taken.median()), 1)
		return nil
	})
}

// availableMemory counts what the whole system could still use, the kernel's own structures included.
func availableMemory() (float64, error) {
	time.Sleep(3 * time.Second) // standbys are made, and what was freed is counted
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "MemAvailable:")
	var kibibytes float64
	if _, err = fmt.Sscan(rest, &kibibytes); err != nil {
		return 0, err
	}
	// MemAvailable leaves out each CPU's own list of free pages, which can hold hundreds of MiB.
	zones, err := os.ReadFile("/proc/zoneinfo")
	for line := range strings.Lines(string(zones)) {
		var pages int
		if _, err := fmt.Sscanf(line, " count: %d", &pages); err == nil {
			kibibytes += float64(pages * os.Getpagesize() / 1024)
		}
	}
	return kibibytes / 1024, err
}

func benchMemory(ctx context.Context, b *bench) error {
	const live = 300
	target := 7.0
	if exec.CommandContext(ctx, b.python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))").Run() != nil {
		target = 10 // it has no immortal objects
	}
	for _, variant := range []struct {
		label string
		spec  cellar.Spec
	}{
		{"MiB per idle pandas sandbox, 300 live, recovery off", cellar.Spec{NoRecovery: true}},
		{"MiB per idle pandas sandbox, 300 live, with a standby", cellar.Spec{}},
	} {
		err := b.withManager(ctx, 0, func(manager *cellar.Manager) error {
			before, err := availableMemory()
			for i := 0; i < live && err == nil; i++ {
				_, err = open(ctx, manager, variant.spec, dataCell)
			}
			if err != nil {
				return err
			}
			after, err := availableMemory()
			b.atMost(variant.label, (before-after)/live, target)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func benchRecovery(ctx context.Context, b *bench) error {
	return b.withManager(ctx, -1, func(manager *cellar.Manager) error {
		var restores [2]samples
		for i, holder := range [][2]string{
			{"a NumPy array", "import numpy\nheld = numpy.ones(500_000_000, 'uint8')"},
			{"Python objects", "held = [b'%d' % i * 160 for i in range(530_000)]"},
		} {
			sandbox, err := open(ctx, manager, cellar.Spec{}, "import os\n"+holder[1])
			if err == nil {
				err = sandbox.Checkpoint(ctx)
			}
			if err != nil {
				return err
			}
			restores[i], err = measure(30, func() (func(), error) {
				result, err := sandbox.Run(ctx, "os.abort()")
				if err == nil && result.State != cellar.StateRestored {
					err = fmt.Errorf("a crash left the state %s", result.State)
				}
				return func() { _ = sandbox.Checkpoint(ctx); time.Sleep(settleTime) }, err
			})
			if err != nil {
				return err
			}
			restores[i].show("crash + restore, holding 500 MB as " + holder[0])
			_ = sandbox.Close()
		}
		b.atMost("ms to restore 500 MB, the slower of the two", 1000*max(restores[0].median(), restores[1].median()), 50)
		return benchBursts(ctx, b, manager)
	})
}

// benchBursts takes turns between the two, so that noise falls on both alike.
func benchBursts(ctx context.Context, b *bench, manager *cellar.Manager) error {
	var bursts [2]samples
	for range 15 {
		for i, spec := range []cellar.Spec{{NoRecovery: true}, {}} {
			sandbox, err := open(ctx, manager, spec, dataCell)
			if err != nil {
				return err
			}
			time.Sleep(settleTime)
			burst, err := measure(1, func() (after func(), err error) {
				for i := 0; i < 1000 && err == nil; i++ {
					err = run(ctx, sandbox, trivialCell)
				}
				return func() { _ = sandbox.Close() }, err
			})
			if err != nil {
				return err
			}
			bursts[i] = append(bursts[i], burst...)
		}
	}
	bursts[0].show("a burst of 1,000 cells, recovery off")
	bursts[1].show("a burst of 1,000 cells, recovery on")
	b.atMost("on ÷ off", bursts[1].median()/bursts[0].median(), 1.1)
	return nil
}

func benchFunctions(ctx context.Context, b *bench) error {
	echo := cellar.Function{
		Name:   "echo",
		Schema: json.RawMessage(`{"type":"object","properties":{"id":{"type":"integer"}},"required":["id"]}`),
		Call:   func(_ context.Context, arguments json.RawMessage) (any, error) { return arguments, nil },
	}
	const timeCalls = `from time import perf_counter as now
def timed(i):
    started = now()
    assert echo(i) == {"id": i}
    return now() - started
print([timed(i) for i in range(5200)][200:])`
	return b.withManager(ctx, -1, func(manager *cellar.Manager) error {
		sandbox, _, err := manager.Open(ctx, "", cellar.Spec{Functions: []cellar.Function{echo}})
		if err != nil {
			return err
		}
		result, err := sandbox.Run(ctx, timeCalls)
		if err != nil {
			return err
		}
		var calls samples
		if err := json.Unmarshal([]byte(result.Stdout), &calls); err != nil {
			return fmt.Errorf("the calls failed: %+v", result.Error)
		}
		b.atMost("ms for a call", 1000*calls.show("a call to a host function that does nothing").median(), 0.3)
		return nil
	})
}
