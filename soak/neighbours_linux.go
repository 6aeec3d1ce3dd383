package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	hostileMemory = 256 * mib
	hostileDisk   = 64 * mib
	// hardCap is the most that the cgroup lets one of them hold.
	hardCap = 2*hostileMemory + hostileDisk + 64*mib
)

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

// liveBeside uses one lasting sandbox, and makes new ones, while the nuisances run.
func liveBeside(ctx context.Context, s *soak, server *server, name string, nuisances ...nuisance) (err error) {
	client := server.client()
	neighbour, err := client.create(ctx, object{})
	if err == nil {
		err = neighbour.expect(ctx, "count = 0\ncount", 0)
	}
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
	return neighbour.close(ctx)
}

func runNeighbours(ctx context.Context, s *soak, server *server) error {
	before, err := server.firstCensus(ctx)
	if err != nil {
		return err
	}
	// From the idle size throughout, or one flood's garbage would hide the next one's growth.
	growth, err := server.watchGrowth()
	if err != nil {
		return err
	}
	const label = "  the server's peak so far above its idle size, MiB"
	for _, each := range nuisances {
		if err := liveBeside(ctx, s, server, "one that "+each.name, each); err != nil {
			return err
		}
		s.atMost(label, growth(), each.growth)
	}
	if err := liveBeside(ctx, s, server, "all of them at once", nuisances...); err != nil {
		return err
	}
	s.atMost(label, growth(), 512)
	delete(before, serverMemory) // Go takes minutes to give back what it has freed
	return s.checkFlat(ctx, server, before, patience)
}
