package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

const churnClients = 32

var churnSection = section{
	name:  "churn",
	limit: 40 * time.Minute,
	needs: func(*soak) room { return room{memory: 1024 * mib, processes: 1000, descriptors: 1000} },
	flags: func(*soak) []string { return nil },
	run:   runChurn,
}

// detours are the less usual things that a sandbox goes through before it is
// closed, since a leak is likelier there. One cycle in five takes one.
var detours = []func(context.Context, *sandbox, *ledger) error{
	func(ctx context.Context, s *sandbox, _ *ledger) error { // a process that outlives its command
		return s.call(ctx, "POST", "/shell", object{"command": "sleep 600 >/dev/null 2>&1 &"}, nil)
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error {
		return s.call(ctx, "POST", "/commands", object{"command": "cat", "keep_stdin": true}, nil)
	},
	func(ctx context.Context, s *sandbox, outside *ledger) error { // a request through the proxy
		got, err := s.run(ctx, outside.code(s.ID, 0))
		return cmp.Or(err, outside.verify(s.ID, got, []string{"none"}))
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error {
		made, headers, err := s.client.createByE2B(ctx)
		if err != nil {
			return err
		}
		return errors.Join(s.client.call(ctx, "POST", "/execute", object{"code": "1"}, nil, headers...), made.close(ctx))
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error {
		return s.call(ctx, "POST", "/run", object{"code": "1", "kernel": "second"}, nil)
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error { return s.call(ctx, "POST", "/reset", nil, nil) },
	func(ctx context.Context, s *sandbox, _ *ledger) error { // a crash and a restore
		if err := s.call(ctx, "POST", "/checkpoint", nil, nil); err != nil {
			return err
		}
		if _, err := s.run(ctx, "import os; os.kill(os.getpid(), 9)"); err != nil {
			return err
		}
		return s.expect(ctx, "mine >= 0", "True")
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error { // a client that hangs up on its cell
		code := object{"code": "import time; print('started', flush=True); time.sleep(600)"}
		return hangUp(s.client.send(ctx, "POST", s.path("/run"), encode(code), "Accept", "text/event-stream"))
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error { // and on a download
		if err := s.expect(ctx, "open('big', 'wb').truncate(1 << 26)", 1<<26); err != nil {
			return err
		}
		return hangUp(s.client.send(ctx, "GET", s.path("/files/big"), nil))
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error { // an upload that breaks off
		source, sink := io.Pipe()
		go func() {
			_, _ = sink.Write(make([]byte, 100_000))
			sink.CloseWithError(io.ErrNoProgress)
		}()
		if _, err := s.client.send(ctx, "PUT", s.path("/files/half"), source); err == nil {
			return errors.New("half an upload was accepted")
		}
		return nil
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error {
		return s.client.call(ctx, "POST", "/v1/run", object{"code": "open('made', 'w').write('x')"}, nil)
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error { // a sandbox that is left to expire
		_, err := s.client.create(ctx, object{"key": "after-" + s.ID, "ttl_seconds": 0.05})
		return err
	},
	func(ctx context.Context, s *sandbox, _ *ledger) error { // a client that gives up on a create, maybe too late
		ctx, cancel := context.WithTimeout(ctx, 3*time.Millisecond)
		defer cancel()
		if _, err := s.client.create(ctx, object{"ttl_seconds": 0.05}); ctx.Err() == nil {
			return err
		}
		return nil
	},
}

func hangUp(response *http.Response, err error) error {
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func churnOnce(ctx context.Context, server *server, n int) error {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	made, err := server.client().create(ctx, object{"key": strings.Repeat(fmt.Sprint("churn-", n), n%2)})
	if err != nil {
		return err
	}
	err = made.expect(ctx, fmt.Sprintf("assert 'mine' not in globals()\nmine = %d\nmine", n), n)
	if err == nil && n%5 == 0 {
		err = detours[n/5%len(detours)](ctx, made, server.ledger)
	}
	return errors.Join(err, made.close(ctx))
}

func runChurn(ctx context.Context, s *soak, server *server) error {
	cycles, warmUp := s.scaled(20_000, 4*len(detours)), s.scaled(1000, len(detours)) // every detour at least once
	cycle := func(n int) error { return churnOnce(ctx, server, n) }
	// Only memory counts from after the warm-up, which grows buffers and pools to their working size.
	before, err := server.firstCensus(ctx)
	if err != nil {
		return err
	}
	failed := share(ctx, churnClients, 0, warmUp, cycle)
	warm, err := server.census(ctx)
	if err != nil {
		return err
	}
	before[serverMemory] = warm[serverMemory]

	started := time.Now()
	failed = append(failed, share(ctx, churnClients, warmUp, warmUp+cycles, cycle)...)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.note("cycles a second", float64(cycles)/time.Since(started).Seconds())
	s.none(fmt.Sprintf("of %d cycles from %d clients, failed", cycles, churnClients), failed)
	return s.checkFlat(ctx, server, before, patience)
}
