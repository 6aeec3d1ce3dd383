package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// A census counts what one server holds. Nothing of another's is in it.
type census map[string]float64

const (
	descriptors  = "descriptors"
	goroutines   = "goroutines"
	processes    = "processes"
	zombies      = "zombies"
	mounts       = "mounts"
	cgroups      = "cgroups"
	serverMemory = "server's memory, MiB"
	guestMemory  = "template's and spares' memory, MiB"
	cgroupMemory = "memory charged to the cgroups, MiB"
)

// counters says by how much each figure may differ between two idle moments.
var counters = []struct {
	name  string
	slack float64
}{
	{descriptors, 0}, {goroutines, 2}, {processes, 0}, {zombies, 0}, {mounts, 0}, {cgroups, 0},
	{serverMemory, 16}, {guestMemory, 24}, {cgroupMemory, 32},
}

func (s *server) census(ctx context.Context) (census, error) {
	// A connection holds a descriptor and goroutines, so each count has just the one that asks for it.
	client := s.client()
	var metrics strings.Builder
	client.http.CloseIdleConnections()
	if err := client.call(ctx, "GET", "/metrics", nil, &metrics); err != nil {
		return nil, err
	}
	c := census{goroutines: float64(field(metrics.String(), "go_goroutines ")), zombies: 0}
	ownMounts := map[string]bool{}
	for _, p := range descendants() {
		c[processes]++
		if p.zombie {
			c[zombies]++
		}
		open, _ := os.ReadDir(p.file("fd"))
		c[descriptors] += float64(len(open))
		memory := float64(field(readText(p.file("status")), "RssAnon:")) / 1024
		if p.depth == serverDepth {
			c[serverMemory] += memory
		} else {
			c[guestMemory] += memory
		}
		if p.depth >= templateDepth && s.backend != "landlock" { // the rest see the machine's mounts, which others change
			for line := range strings.Lines(readText(p.file("mountinfo"))) {
				id, _, _ := strings.Cut(line, " ")
				ownMounts[id] = true
			}
		}
	}
	c[mounts] = float64(len(ownMounts))
	for _, parent := range s.cgroups {
		c[cgroups] += float64(len(subfolders(parent)))
		c[cgroupMemory] += float64(chargedMemory(parent)) / mib // removed cgroups that cannot die count too
	}
	return c, nil
}

// firstCensus is for a server that has just started, which it says only once it has its spares.
// The least of a few counts leaves out what comes and goes with the count's own connection.
func (s *server) firstCensus(ctx context.Context) (census, error) {
	least, err := s.census(ctx)
	for n := 0; n < 2 && err == nil && pause(ctx, 20*time.Millisecond); n++ {
		var next census
		next, err = s.census(ctx)
		for name, value := range next {
			least[name] = min(least[name], value)
		}
	}
	return least, err
}

// beyond names the counters that have grown by more than their slack.
func (c census) beyond(before census) (grown []string) {
	for _, counter := range counters {
		if was, counted := before[counter.name]; counted && c[counter.name] > was+counter.slack {
			grown = append(grown, counter.name)
		}
	}
	return grown
}

// checkFlat gives the server time to clear up, and then judges each counter that before has.
func (r *report) checkFlat(ctx context.Context, server *server, before census, limit time.Duration) error {
	if err := server.client().cycle(ctx); err != nil { // which replaces a dead template or spare
		return err
	}
	var now census
	var err error
	eventually(ctx, limit, func() bool {
		now, err = server.census(ctx)
		// Missing spares would hide as much of a leak.
		return err != nil || len(now.beyond(before)) == 0 && now[processes] == before[processes]
	})
	if err = errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	for _, counter := range counters {
		if was, counted := before[counter.name]; counted {
			r.atMost(fmt.Sprintf("%s: growth from %.0f", counter.name, was), now[counter.name]-was, counter.slack)
		}
	}
	if len(server.cgroups) == 0 {
		r.printf("the server has no cgroups, so none were counted\n")
	}
	return nil
}

// watchGrowth returns a function that says how many MiB the server's peak has lain above its present size.
// Linux keeps the peak, so no spike is missed.
func (s *server) watchGrowth() (func() float64, error) {
	p := s.process()
	if err := os.WriteFile(p.file("clear_refs"), []byte("5"), 0); err != nil {
		return nil, fmt.Errorf("cannot reset the server's peak memory: %w", err)
	}
	before := field(readText(p.file("status")), "VmRSS:")
	return func() float64 { return float64(field(readText(p.file("status")), "VmHWM:")-before) / 1024 }, nil
}
