package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	hostileMemory = 256 * mib
	hostileDisk   = 64 * mib
	// hardCap is the most that the cgroup lets one of them hold.
	hardCap = 2*hostileMemory + hostileDisk + 64*mib

	// A nuisance calls reached() once it has met its limit, which shows that it did its worst.
	// A rename needs no room on a full disk.
	nuisanceTools = `import os, sys, threading, time
open("idle", "w").close()
def reached():
    try: os.rename("idle", "reached")
    except OSError: pass
def flood(write, enough):
    for n in range(1 << 62):
        write()
        if n == enough: reached()
def flood_unread(write):
    def watch():
        while True:
            seen = written[0]
            time.sleep(0.2)
            if written[0] == seen > 0: return reached()
    written = [0]
    threading.Thread(target=watch).start()
    while True:
        write()
        written[0] += 1
class Page:
    def _repr_html_(self): return "<" * (1 << 18)
0`
)

// A nuisance is a cell that is run again and again in a sandbox of its own.
type nuisance struct {
	name, code string
	// seconds ends each call, so that results pile up wherever they are kept.
	seconds float64
	// unread streams the output to a client that never reads it.
	unread bool
	// growth is how many MiB it may add to the server.
	growth float64
}

var nuisances = []nuisance{
	{name: "forks", growth: 16, code: "while True:\n    try: os.fork()\n    except BlockingIOError: reached()"},
	{name: "spins", growth: 16, code: "for _ in range(3): os.fork()\nreached()\nwhile True: pass"},
	{name: "fills its disk", growth: 16, code: `for n in range(1 << 62):
    try:
        with open(f"/tmp/{n % 100_000}", "ab") as file: file.write(bytes(1 << 16))
    except OSError as error:
        if error.errno == 28: reached()`},
	{name: "fills its memory", growth: 16, code: `import signal
while True:
    if (child := os.fork()) == 0:
        held = []
        while True: held.append(b"x" * (1 << 22))
    if os.waitpid(child, 0)[1] == signal.SIGKILL: reached()`},
	{name: "floods its output", growth: 64, seconds: 0.5, code: `flood(lambda: (os.write(1, b"x" * 65536), os.write(2, b"\x01\xff" * 32768)), 64)`},
	{name: "floods a client that does not read", growth: 64, unread: true, code: `flood_unread(lambda: os.write(1, b"\x01" * 65536))`},
	{name: "floods its displays", growth: 256, seconds: 2, code: `flood(lambda: display(Page()), 130)`},
	{name: "displays to a client that does not read", growth: 256, unread: true, code: `flood_unread(lambda: display(Page()))`},
}

func hostileProcesses(s *soak) int { return s.scaled(256, 16) }

var neighboursSection = section{
	name:  "neighbours",
	limit: 15 * time.Minute,
	needs: func(s *soak) room {
		// Only three of them take much memory.
		return room{memory: 512*mib + 3*hardCap, processes: int64(200 + 2*hostileProcesses(s)), descriptors: 200}
	},
	flags: func(s *soak) []string {
		return []string{fmt.Sprintf("--memory=%dMiB", hostileMemory/mib), fmt.Sprintf("--disk=%dMiB", hostileDisk/mib), fmt.Sprint("--processes=", hostileProcesses(s))}
	},
	run: runNeighbours,
}

// begin starts the nuisance in a new sandbox, and returns once it has met its limit.
func (n nuisance) begin(ctx context.Context, client *client) (end func() error, err error) {
	hostile, err := client.create(ctx, object{})
	if err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(ctx)
	var caller sync.WaitGroup
	end = func() error {
		defer caller.Wait()
		defer stop()
		return hostile.close(ctx)
	}
	if missing := slices.DeleteFunc(hostile.Unenforced, func(limit string) bool { return limit == "cpu_limit" }); len(missing) > 0 {
		return nil, errors.Join(fmt.Errorf("hostile code is not run without %v", missing), end())
	}
	if err := hostile.expect(ctx, nuisanceTools, 0); err != nil {
		return nil, errors.Join(err, end())
	}
	caller.Go(func() {
		for pause(running, time.Millisecond) && n.call(running, hostile) == nil {
		}
	})
	if !eventually(ctx, patience, func() bool { return hostile.call(ctx, "GET", "/files/reached", nil, nil) == nil }) {
		return nil, errors.Join(fmt.Errorf("the sandbox that %s never met its limit", n.name), end())
	}
	return end, nil
}

func (n nuisance) call(ctx context.Context, hostile *sandbox) error {
	request := object{"code": n.code, "timeout_seconds": n.seconds}
	if !n.unread {
		return hostile.call(ctx, "POST", "/run", request, nil)
	}
	response, err := hostile.client.send(ctx, "POST", hostile.path("/run"), encode(request), "Accept", "text/event-stream")
	if err == nil {
		<-ctx.Done()
	}
	return hangUp(response, err)
}

// liveBeside uses one lasting sandbox, and makes new ones, while the nuisances run.
func liveBeside(ctx context.Context, s *soak, server *server, name string, bound float64, nuisances ...nuisance) (err error) {
	client := server.client()
	neighbour, err := client.create(ctx, object{})
	if err == nil {
		err = neighbour.expect(ctx, "count = 0\ncount", 0)
	}
	if err != nil {
		return err
	}
	growth, err := server.watchGrowth()
	if err != nil {
		return err
	}
	for _, each := range nuisances {
		end, failure := each.begin(ctx, client)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, end()) }()
	}
	var failed faults
	var cells latencies
	// The full length outlasts the server's patience with a client that does not read.
	deadline := time.Now().Add(time.Duration(s.scale * float64(15*time.Second)))
	for n := 1; (n <= 3 || time.Now().Before(deadline)) && pause(ctx, 10*time.Millisecond); n++ {
		failed.add(cells.time(func() error { return neighbour.expect(ctx, "count += 1\ncount", n) }))
		if n%10 == 1 {
			failed.add(client.cycle(ctx))
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.printf("beside %s:\n", name)
	s.none(fmt.Sprintf("  of %d cells (median %.1f ms, slowest %.0f ms), failed", len(cells), cells.median(), slices.Max(cells)), failed.list)
	s.atMost("  the server's peak growth, MiB", growth(), bound)
	return neighbour.close(ctx)
}

func runNeighbours(ctx context.Context, s *soak, server *server) error {
	before, err := server.idleCensus(ctx)
	if err != nil {
		return err
	}
	for _, each := range nuisances {
		if err := liveBeside(ctx, s, server, "one that "+each.name, each.growth, each); err != nil {
			return err
		}
	}
	if err := liveBeside(ctx, s, server, "all of them at once", 384, nuisances...); err != nil {
		return err
	}
	before[serverMemory] += 384 // Go takes minutes to give back what it has freed
	return s.checkFlat(ctx, server, before, patience)
}
