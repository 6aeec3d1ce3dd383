package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// A nuisance calls reached() once it has met its limit, which shows that it did its worst.
// A rename needs no room on a full disk.
const nuisanceTools = `import os, sys, threading, time
open("/tmp/idle", "w").close()
def reached():
    try: os.rename("/tmp/idle", "/tmp/reached")
    except OSError: pass
def flood(write, times):
    for _ in range(times): write()
    reached()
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

// A nuisance is a cell that is run again and again in a sandbox of its own.
// A flood that is read ends beyond its limit, so that results pile up wherever they are kept.
type nuisance struct {
	name, code string
	by         route
	// growth is how many MiB the server may have grown by. It never falls along the list.
	growth float64
}

// A route is how a nuisance's code is sent, and what becomes of its output.
type route int

const (
	asCell route = iota
	unread       // streamed to a client that never reads
	unreadByE2B
	inBackground // as eight commands that nobody follows
)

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
	{name: "floods its output", growth: 128, code: `flood(lambda: (os.write(1, b"x" * 65536), os.write(2, b"\x01\xff" * 32768)), 128)`},
	{name: "floods a client that does not read", growth: 128, by: unread, code: `flood_unread(lambda: os.write(1, b"\x01" * 65536))`},
	{name: "floods an E2B client that does not read", growth: 128, by: unreadByE2B, code: `flood_unread(lambda: os.write(1, b"\x01" * 65536))`},
	{name: "floods from the background", growth: 128, by: inBackground, code: "head -c 2000000 /dev/zero; mv /tmp/idle /tmp/reached; exec yes"},
	{name: "floods its displays", growth: 384, code: `flood(lambda: display(Page()), 130)`},
	{name: "displays to a client that does not read", growth: 384, by: unread, code: `flood_unread(lambda: display(Page()))`},
}

// begin starts the nuisance in a new sandbox, and returns once it has met its limit.
func (n nuisance) begin(ctx context.Context, client *client) (end func() error, err error) {
	hostile, e2bHeaders, err := client.createByE2B(ctx) // which both APIs can reach
	if err == nil {
		err = hostile.call(ctx, "GET", "", nil, hostile)
	}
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
		for pause(running, time.Millisecond) && n.call(running, hostile, e2bHeaders) == nil {
		}
	})
	if !eventually(ctx, patience, func() bool { return hostile.call(ctx, "GET", "/files/%2Ftmp/reached", nil, nil) == nil }) {
		return nil, errors.Join(fmt.Errorf("the sandbox that %s never met its limit", n.name), end())
	}
	return end, nil
}

func (n nuisance) call(ctx context.Context, hostile *sandbox, e2bHeaders []string) error {
	path, headers := hostile.path("/run"), []string{"Accept", "text/event-stream"}
	switch n.by {
	case asCell:
		return hostile.call(ctx, "POST", "/run", object{"code": n.code}, nil)
	case inBackground:
		for range 8 {
			if err := hostile.call(ctx, "POST", "/commands", object{"command": n.code}, nil); err != nil {
				return err
			}
		}
		<-ctx.Done()
		return nil
	case unreadByE2B:
		path, headers = "/execute", e2bHeaders
	}
	response, err := hostile.client.send(ctx, "POST", path, encode(object{"code": n.code}), headers...)
	if err == nil {
		<-ctx.Done()
	}
	return hangUp(response, err)
}
