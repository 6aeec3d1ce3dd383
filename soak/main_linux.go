package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// soak is what the sections share.
type soak struct {
	report
	binary, python string
	backend        string
	packages       []string
	scale          float64
	seed           uint64
}

type section struct {
	name  string
	limit time.Duration
	needs func(*soak) room
	flags func(*soak) []string
	// confines may be nil.
	confines func(*soak) confines
	run      func(context.Context, *soak, *server) error
}

var sections = []section{crowdSection, churnSection, neighboursSection, killsSection, filesSection, requestsSection, fullSection, upkeepSection, savesSection}

func main() {
	s := &soak{report: report{out: os.Stdout}}
	flag.StringVar(&s.binary, "cellar", "bin/cellar", "the built command")
	flag.StringVar(&s.backend, "backend", "native", "native or landlock")
	flag.StringVar(&s.python, "python", "python3", "the interpreter; the crowd needs pandas in it, or -with pandas")
	flag.Func("with", "a package to install; repeats", func(name string) error {
		s.packages = append(s.packages, name)
		return nil
	})
	flag.Float64Var(&s.scale, "scale", 1, "the share of the full sizes to run, above 0 and up to 1")
	flag.Uint64Var(&s.seed, "seed", 1, "decides the order and the moments of the kills")
	flag.BoolVar(&s.untimed, "untimed", false, "print latencies without judging them, for a busy machine")
	only := flag.String("only", "", "sections to run, with commas between; all by default")
	flag.Parse()

	// SIGPIPE too, or `soak | head` would end without cleaning up.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := s.runAll(ctx, *only)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(2)
	}
	if len(s.broken) > 0 {
		os.Exit(1)
	}
}

func (s *soak) runAll(ctx context.Context, only string) error {
	if !(s.scale > 0 && s.scale <= 1) {
		return fmt.Errorf("-scale is %v: give a number above 0 and up to 1", s.scale)
	}
	chosen, err := choose(only)
	if err != nil {
		return err
	}
	var failures []error
	for _, each := range chosen {
		if err := s.run(ctx, each); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", each.name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	s.printf("\n%d bounds kept, %d broken, %d sections unfinished\n", s.kept, len(s.broken), len(failures))
	return errors.Join(failures...)
}

func choose(only string) ([]section, error) {
	if only == "" {
		return sections, nil
	}
	var chosen []section
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no section %q: choose among crowd, churn, neighbours, kills, files, requests, full, upkeep and saves", name)
		}
		chosen = append(chosen, sections[i])
	}
	return chosen, nil
}

// run gives a section a server of its own, and checks that stopping it leaves nothing.
func (s *soak) run(ctx context.Context, each section) error {
	s.printf("\n# %s\n", each.name)
	if err := each.needs(s).check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, each.limit, fmt.Errorf("it did not end within %v", each.limit))
	defer cancel()
	ctx, stopGuard := guardMemory(ctx)
	defer stopGuard()

	started := time.Now()
	ledger, err := openLedger()
	if err != nil {
		return err
	}
	defer ledger.close()
	server, err := s.newServer(ledger, each.flags(s)...)
	if err != nil {
		return err
	}
	defer server.destroy()
	if each.confines != nil {
		if err := server.confine(each.confines(s)); err != nil {
			return err
		}
	}
	if err = server.start(ctx); err == nil {
		err = each.run(ctx, s, server)
	}
	if err == nil {
		err = server.stop()
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("%w%s", err, server.complaints()))
	}
	s.none("left after the server has stopped", server.remains(ctx, patience, server.cgroups))
	s.note("seconds taken", time.Since(started).Seconds())
	return context.Cause(ctx)
}

// scaled shrinks a full size, but not below the least at which a section still means something.
func (s *soak) scaled(full, least int) int { return max(least, int(float64(full)*s.scale)) }
