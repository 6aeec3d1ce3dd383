package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/cellar/cellar"
)

// holders fill a kernel with this many bytes, in the two shapes that memory takes.
func holders(size int) [][2]string {
	return [][2]string{
		{"a NumPy array", fmt.Sprintf("import numpy\nheld = numpy.random.default_rng().integers(0, 256, %d, 'uint8')", size)},
		{"Python objects", fmt.Sprintf("held = [b'%%06d' %% i * 160 for i in range(%d)]", size/1000)},
	}
}

func benchHoldUps(ctx context.Context, b *bench) error {
	return b.withManager(ctx, -1, func(manager *cellar.Manager) error {
		for _, holder := range holders(b.scaled(1e9)) {
			if err := benchHoldUp(ctx, b, manager, holder[0], holder[1]); err != nil {
				return err
			}
		}
		return nil
	})
}

func benchSecondRun(ctx context.Context, b *bench) error {
	const code = "import pandas, matplotlib.pyplot"
	whole := func(label string, command ...string) *contender {
		return &contender{label: label, round: func() (samples, error) {
			taken, err := measure(5, func() (func(), error) {
				process := exec.CommandContext(ctx, command[0], command[1:]...)
				process.Stderr = os.Stderr
				return nil, process.Run()
			})
			if err != nil {
				return nil, err
			}
			return taken[1:], nil // the first may have filled a cache
		}}
	}
	bare := whole("python -c '"+code+"'", b.python, "-c", code)
	ours := whole("cellar run of the same, a second time", b.binary, "run", "--python", b.python, "-c", code)
	if err := takeTurns([]*contender{bare, ours}); err != nil {
		return err
	}
	b.atLeast("python ÷ cellar run", bare.taken.median()/ours.taken.median(), 4)
	return nil
}

// A thread of the kernel notes the longest time for which it could not run.
const holdUpTools = `
import os, threading, time
def bare_fork():
    started = time.perf_counter()
    if (pid := os.fork()) == 0: os._exit(0)
    taken = time.perf_counter() - started
    os.waitpid(pid, 0)
    return taken
def watch():
    global held_up
    last = time.perf_counter()
    while watching:
        time.sleep(0.0002)
        now = time.perf_counter()
        held_up, last = max(held_up, now - last), now
def begin():
    global held_up, watching, watcher
    held_up, watching, watcher = 0, True, threading.Thread(target=watch)
    watcher.start()
def end():
    global watching
    watching = False
    watcher.join()
    return held_up`

func benchHoldUp(ctx context.Context, b *bench, manager *cellar.Manager, label, holder string) error {
	sandbox, err := open(ctx, manager, cellar.Spec{NoRecovery: true}, holder+holdUpTools)
	if err != nil {
		return err
	}
	defer func() { _ = sandbox.Close() }()
	var forks, holdUps samples
	sample := func(into *samples, code string) error {
		result, err := sandbox.Run(ctx, code)
		if err != nil {
			return err
		}
		if result.Status != cellar.StatusOK {
			return fmt.Errorf("a cell ended as %s: %+v", result.Status, result.Error)
		}
		*into = append(*into, 0)
		return json.Unmarshal([]byte(result.Text), &(*into)[len(*into)-1])
	}
	for range rounds {
		time.Sleep(settleTime)
		if err := sample(&forks, "taken = bare_fork(); begin(); taken"); err != nil {
			return err
		}
		snapshot, err := sandbox.Snapshot(ctx, "")
		if err != nil {
			return err
		}
		if err := errors.Join(sample(&holdUps, "end()"), manager.DeleteSnapshot(ctx, snapshot.ID)); err != nil {
			return err
		}
	}
	forks.show("a bare fork of 1 GB as " + label)
	holdUps.show("a snapshot holds that kernel up for")
	b.atMost("snapshot ÷ bare fork", holdUps.median()/forks.median(), 5)
	return nil
}
