package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const killCallers = 4

var killsSection = section{
	name:  "kills",
	limit: 20 * time.Minute,
	needs: func(*soak) room { return room{memory: 512 * mib, processes: 200, descriptors: 200} },
	// Without imports to wait for, there is time for more kills.
	flags: func(*soak) []string { return []string{"--preload="} },
	run:   runKills,
}

// A target is a kind of process to kill, and how often at full size.
type target struct {
	name  string
	kills int
	is    func(process) bool
}

func atDepth(depth int) func(process) bool {
	return func(p process) bool { return p.depth == depth && !p.zombie }
}

var templateTarget = target{"template", 30, atDepth(templateDepth)}

func (s *soak) targets() []target {
	supervisors, inUse := supervisorDepth, process.listens
	var brokers []target
	if s.backend == "landlock" { // where a broker stands above each supervisor
		supervisors, inUse, brokers = supervisorDepth+1, process.hasThirdSocket, []target{{"broker", 40, atDepth(supervisorDepth)}}
	}
	return append([]target{
		{"server", 15, nil},
		{"launcher", 15, atDepth(launcherDepth)},
		templateTarget,
		{"spare", 80, func(p process) bool { return atDepth(supervisors)(p) && !inUse(p) }},
		{"supervisor", 80, func(p process) bool { return atDepth(supervisors)(p) && inUse(p) }},
		{"kernel or standby", 80, atDepth(supervisors + 1)},
	}, brokers...)
}

// listens tells a sandbox from a spare, which has no proxy listening in its network namespace yet.
func (p process) listens() bool { return strings.Count(readText(p.file("net/tcp")), "\n") > 1 }

// hasThirdSocket does so without a namespace: a spare has only the sockets to its host and its kernel.
func (p process) hasThirdSocket() bool {
	links, _ := filepath.Glob(p.file("fd/*"))
	return len(slices.DeleteFunc(links, func(link string) bool {
		target, _ := os.Readlink(link)
		return !strings.HasPrefix(target, "socket:")
	})) > 2
}

func (t target) killOne(ctx context.Context, random *rand.Rand) error {
	choice := random.Int() // drawn once, so that the seed's later moments do not depend on the retries
	if !eventually(ctx, patience, func() bool {
		found := slices.DeleteFunc(descendants(), func(p process) bool { return !t.is(p) })
		return len(found) > 0 && found[choice%len(found)].kill()
	}) {
		return fmt.Errorf("no %s appeared within %v", t.name, patience)
	}
	return nil
}

// crash kills the server and starts the next, and names what the old one left.
func (s *server) crash(ctx context.Context) (left []string, err error) {
	s.client().killed.Store(true)
	if err := s.signal(syscall.SIGKILL); err != nil {
		return nil, err
	}
	left, old := s.remains(ctx, patience, nil), s.cgroups
	if err := s.start(ctx); err != nil {
		return nil, err
	}
	// Empty cgroups wait for the next start, though another Cellar's may be clearing them just now.
	eventually(ctx, patience, func() bool { return len(existing(old)) == 0 })
	return append(left, existing(old)...), nil
}

// killAll kills each target its number of times, in the seed's order and at the seed's moments.
func killAll(ctx context.Context, s *soak, server *server, seen *calls) (left []string, err error) {
	random := rand.New(rand.NewPCG(s.seed, 0))
	var plan []target
	for _, each := range s.targets() {
		count := s.scaled(each.kills, 1)
		plan = append(plan, slices.Repeat([]target{each}, count)...)
		s.note("kills of a "+each.name, float64(count))
	}
	random.Shuffle(len(plan), func(i, j int) { plan[i], plan[j] = plan[j], plan[i] })
	for _, each := range plan {
		// Most kills wait for service to resume. The rest land in the middle of a recovery.
		if served := seen.ok.Load(); random.IntN(4) > 0 && !eventually(ctx, patience, func() bool { return seen.ok.Load() > served+killCallers }) {
			return nil, fmt.Errorf("no cell succeeded for %v after a kill: %q", patience, seen.unclear.first())
		}
		pause(ctx, time.Duration(random.Int64N(int64(100*time.Millisecond))))
		if each.is != nil {
			err = each.killOne(ctx, random)
		} else {
			var remains []string
			remains, err = server.crash(ctx)
			left = append(left, remains...)
		}
		if err != nil {
			return nil, err
		}
	}
	return left, nil
}

func runKills(ctx context.Context, s *soak, server *server) error {
	before, err := server.firstCensus(ctx)
	if err != nil {
		return err
	}
	var seen calls
	var finished atomic.Bool
	var callers sync.WaitGroup
	for n := range killCallers {
		c := &caller{calls: &seen, name: fmt.Sprint("caller", n), server: server, random: rand.New(rand.NewPCG(s.seed, uint64(n+1)))}
		callers.Go(func() {
			for !finished.Load() && ctx.Err() == nil {
				c.converse(ctx)
			}
		})
	}
	left, err := killAll(ctx, s, server, &seen)
	finished.Store(true)
	callers.Wait()
	if err != nil {
		return err
	}
	s.note("results that were ok", float64(seen.ok.Load()))
	s.note("results that reported a crash", float64(seen.crashed.Load()))
	s.note("clear errors", float64(seen.refused.Load()))
	s.note("connections broken by a killed server", float64(seen.broke.Load()))
	s.none("untrue results", seen.untrue.list)
	s.none("unclear errors, and calls that hung", seen.unclear.list)
	server.ledger.audit(&s.report)
	s.none("left by killed servers", left)

	// What a dead sandbox held must go even if its user never comes back.
	if _, err := server.client().create(ctx, object{}); err != nil {
		return err
	}
	if err := templateTarget.killOne(ctx, rand.New(rand.NewPCG(s.seed, 0))); err != nil {
		return err
	}
	eventually(ctx, patience, func() bool { return !slices.ContainsFunc(descendants(), templateTarget.is) })
	reapOrphans() // on landlock, a killed launcher leaves some
	return s.checkFlat(ctx, server, before, patience)
}
