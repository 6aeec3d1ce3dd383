package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"
)

func fullMemory(s *soak) int64 { return int64(s.scaled(1200, 480)) * mib }

var fullSection = section{
	name:  "full",
	limit: 10 * time.Minute,
	needs: func(s *soak) room { return room{memory: fullMemory(s), processes: 200, descriptors: 200} },
	flags: func(s *soak) []string {
		return []string{fmt.Sprint("--memory=", fullMemory(s)/3), fmt.Sprint("--disk=", fullMemory(s)/3)}
	},
	confines: func(s *soak) confines { return confines{memory: fullMemory(s), tenants: true} },
	run:      runFull,
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func (s *sandbox) upload(ctx context.Context, name string, content io.Reader) error {
	response, err := s.client.send(ctx, "PUT", s.path("/files/"+name), content)
	if err != nil {
		return err
	}
	return receive(response, nil)
}

// blames returns an error unless an outcome is a success, or says that the server was full.
func blames(got result, err error) error {
	text := fmt.Sprint(got.Hint, err)
	if err == nil && got.Status == "ok" || strings.Contains(text, "erver was full") && !strings.Contains(text, "the limit is") {
		return nil
	} else if _, answered := errors.AsType[*problem](err); err != nil && !answered && strings.HasPrefix(err.Error(), "Put ") {
		return nil // the refusal of an upload can be lost with its connection
	}
	return fmt.Errorf("got %+v, %w", got, err)
}

func runFull(ctx context.Context, s *soak, server *server) error {
	greedy, other, quarter := server.client(), server.client().as(otherToken), fullMemory(s)/4
	idle := make([]*sandbox, 3)
	for n := range idle {
		var err error
		if idle[n], err = other.create(ctx, object{}); err == nil {
			err = idle[n].expect(ctx, fmt.Sprintf("kept = b'k' * %d\nlen(kept)", 8*mib), 8*mib)
		}
		if err != nil {
			return err
		}
	}
	fill := fmt.Sprintf("import time\nheld = [b'g' * (1 << 20) for _ in range(%d)]\ntime.sleep(2)", quarter/mib)
	for _, greed := range []struct {
		name    string
		clients int
		act     func(*sandbox) (result, error)
	}{
		{"uploads, one after another", 1, func(in *sandbox) (result, error) {
			return result{Status: "ok"}, in.upload(ctx, "large", io.LimitReader(zeros{}, quarter))
		}},
		{"cells at once", 5, func(in *sandbox) (result, error) { return in.run(ctx, fill) }},
	} {
		var mu sync.Mutex
		var made []*sandbox
		s.printf("beside a tenant's five %s, each a quarter of the server:\n", greed.name)
		s.none("  of those, failed without saying that the server was full", share(ctx, greed.clients, 0, 5, func(int) error {
			in, err := greedy.create(ctx, object{})
			if err != nil {
				return blames(result{}, err)
			}
			mu.Lock()
			made = append(made, in)
			mu.Unlock()
			return blames(greed.act(in))
		}))
		s.none("  of another's idle sandboxes, lost their variables", share(ctx, 1, 0, len(idle), func(n int) error { return idle[n].expect(ctx, "len(kept)", 8*mib) }))
		s.none("  of another's new ones, failed", share(ctx, 1, 0, 1, func(int) error { return other.cycle(ctx) }))
		for _, in := range made {
			_ = in.close(ctx) // it may have been ended
		}
	}
	var metrics strings.Builder
	if err := greedy.call(ctx, "GET", "/metrics", nil, &metrics); err != nil {
		return err
	}
	var counted int64
	for _, action := range []string{"paused", "refused", "stopped"} {
		count := field(metrics.String(), `cellar_server_full_total{action="`+action+`",resource="memory"}`)
		s.note("times that the server was full, and "+action, float64(count))
		counted += count
	}
	s.holds("the log and the metrics say so", counted > 0 && strings.Contains(server.complaints(), "the server was full"))
	if err := checkStrict(ctx, s, other); err != nil {
		return err
	}
	return checkCPU(ctx, s, greedy, idle[0])
}

// holds is a bound on something that is true or false.
func (r *report) holds(label string, holds bool) {
	var faults []string
	if !holds {
		faults = []string{"it is not so"}
	}
	r.none("fails: "+label, faults)
}

func checkStrict(ctx context.Context, s *soak, c *client) error {
	strict, err := c.create(ctx, object{"strict_memory": true, "limits": object{"memory_bytes": 144 * mib}})
	if err != nil {
		return err
	}
	s.none("of commands just over a strict limit, not out of memory", share(ctx, 1, 0, s.scaled(9, 1), func(int) error {
		var got result
		if err := strict.call(ctx, "POST", "/shell", object{"command": `python -c "b'm' * (168 << 20)"`}, &got); err != nil || got.Status != "out_of_memory" {
			return fmt.Errorf("got %+v, %w", got, err)
		}
		return nil
	}))
	return strict.close(ctx)
}

func checkCPU(ctx context.Context, s *soak, greedy *client, in *sandbox) error {
	if slices.Contains(in.Unenforced, "cpu_limit") {
		s.printf("the server has no cgroups, so it cannot share the CPU by tenant\n")
		return nil
	}
	measure := func() (took latencies, err error) {
		for range s.scaled(9, 3) {
			err = errors.Join(err, took.time(func() error { return in.expect(ctx, "sum(range(3_000_000)) > 0", "True") }))
		}
		return took, err
	}
	alone, err := measure()
	for range 12 {
		spinner, createErr := greedy.create(ctx, object{})
		if createErr != nil {
			return createErr
		}
		defer func() { _ = spinner.close(ctx) }()
		err = errors.Join(err, spinner.call(ctx, "POST", "/commands", object{"command": "while :; do :; done"}, nil))
	}
	beside, besideErr := measure()
	s.timeRatio("a cell beside another tenant's 12 spinning sandboxes, over alone", beside.median()/alone.median(), 3)
	return errors.Join(err, besideErr)
}
