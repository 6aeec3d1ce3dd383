package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

// No test here may be parallel: each counts all of this process's descendants as its server's.

var scratch string

func TestMain(m *testing.M) {
	var err error
	if scratch, err = os.MkdirTemp("", "soak"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	m.Run()
}

var build = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", scratch, "../cmd/cellar").CombinedOutput()
})

func small(t *testing.T) *soak {
	t.Helper()
	testenv.NeedNamespaces(t)
	if output, err := build(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return &soak{report: report{out: t.Output(), untimed: true}, binary: filepath.Join(scratch, "cellar"), python: testenv.Python(t), scale: 0.001, seed: 1}
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEverySectionAtItsSmallest(t *testing.T) {
	for _, each := range sections {
		t.Run(each.name, func(t *testing.T) {
			s := small(t)
			if each.name == "crowd" || each.name == "saves" {
				s.packages = testenv.DataPackages()
			}
			noError(t, s.runAll(t.Context(), each.name))
			if len(s.broken) > 0 || s.kept < 8 {
				t.Errorf("%d bounds were kept, and these broken: %q", s.kept, s.broken)
			}
		})
	}
}

// plant runs a made-up section, and returns the labels of the bounds that it broke.
func plant(t *testing.T, run func(context.Context, *soak, *server) error) (broken string, err error) {
	s := small(t)
	planted := killsSection
	planted.run = run
	err = s.run(t.Context(), planted)
	return "\n" + strings.Join(s.broken, "\n"), err
}

func wantBroken(t *testing.T, broken string, labels ...string) {
	t.Helper()
	for _, label := range labels {
		if !strings.Contains(broken, "\n"+label) {
			t.Errorf("%q did not fire; these did:%s", label, broken)
		}
	}
}

func TestEveryCounterFiresOnALeak(t *testing.T) {
	var counted []string
	broken, err := plant(t, func(ctx context.Context, s *soak, server *server) error {
		before, err := server.firstCensus(ctx)
		noError(t, err)
		for _, counter := range counters {
			if len(server.cgroups) > 0 || counter.name != cgroups && counter.name != cgroupMemory {
				counted = append(counted, counter.name+": growth")
			}
		}
		growth, err := server.watchGrowth()
		noError(t, err)
		// Sandboxes that nobody closes, artifacts that stay in the server's memory, and a child that nobody reaps.
		for range 3 {
			leaked, err := server.client().create(ctx, object{})
			noError(t, err)
			noError(t, leaked.call(ctx, "POST", "/run", object{"code": "held = b'x' * (20 << 20)\nopen('kept', 'wb').write(held)", "save_artifacts": true}, nil))
		}
		noError(t, exec.Command("true").Start())
		eventually(ctx, patience, func() bool {
			return slices.ContainsFunc(descendants(), func(p process) bool { return p.zombie && p.depth == 1 })
		})
		s.atMost("peak growth", growth(), 32)
		return s.checkFlat(ctx, server, before, 0)
	})
	noError(t, err)
	wantBroken(t, broken, append(counted, "peak growth")...)
}

func TestTheLedgerCatchesRepeatsAndLies(t *testing.T) {
	broken, err := plant(t, func(ctx context.Context, s *soak, server *server) error {
		made, err := server.client().create(ctx, object{})
		noError(t, err)
		got, err := made.run(ctx, server.ledger.code("first", 0))
		noError(t, err)
		noError(t, server.ledger.verify("first", got, []string{"none"}))
		server.ledger.audit(&s.report)
		if len(s.broken) > 0 {
			t.Errorf("one honest run broke %q", s.broken)
		}
		for name, lie := range map[string]error{
			"another cell's result": server.ledger.verify("second", got, []string{"none"}),
			"a made-up result":      server.ledger.verify("first", result{Status: "ok", Stdout: "guess none"}, []string{"none"}),
			"variables lost unsaid": server.ledger.verify("first", got, []string{"earlier"}),
			"a silent crash":        server.ledger.verify("first", result{Status: "crashed", State: "kept", Hint: "x"}, nil),
			"a wrong cause":         server.ledger.verify("first", result{Status: "out_of_memory"}, nil),
		} {
			if lie == nil {
				t.Errorf("%s passed", name)
			}
		}
		_, err = made.run(ctx, server.ledger.code("first", 0))
		server.ledger.noteRefusal("first")
		server.ledger.audit(&s.report)
		return err
	})
	noError(t, err)
	wantBroken(t, broken, "cells that ran twice", "cells that ran, though")
}

func TestALostOrUntoldTurnIsCaught(t *testing.T) {
	for name, c := range map[string]struct {
		got  result
		want error
	}{
		"the next turn":          {result{State: "kept", Text: "(7, 5, 5)"}, nil},
		"a turn lost, and told":  {result{State: "restored", Text: "(7, 3, 3)"}, nil},
		"a turn lost, not told":  {result{State: "kept", Text: "(7, 3, 3)"}, errUntrue},
		"a saved turn lost":      {result{State: "restored", Text: "(7, 2, 2)"}, errLost},
		"a turn run twice":       {result{State: "kept", Text: "(7, 6, 6)"}, errUntrue},
		"a file from other turn": {result{State: "kept", Text: "(7, 5, 4)"}, errUntrue},
		"another's variables":    {result{State: "kept", Text: "(8, 5, 5)"}, errUntrue},
	} {
		c.got.Status = "ok"
		if err := (&conversation{n: 7, saved: 3, seen: 5, sent: 5}).check(c.got); !errors.Is(err, c.want) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestOnlyExpectedErrorsAreClear(t *testing.T) {
	live, killed := &client{}, &client{}
	killed.killed.Store(true)
	var seen calls
	seen.explain(live, "run", &problem{Code: "lost", Detail: "its supervisor ended"})
	seen.explain(killed, "run", errors.New("EOF"))
	if len(seen.unclear.list) > 0 {
		t.Fatal(seen.unclear.list)
	}
	seen.explain(live, "run", errors.New("EOF"))
	seen.explain(live, "run", &problem{Code: "internal", Detail: "broken pipe"})
	seen.explain(killed, "run", context.DeadlineExceeded)
	if len(seen.unclear.list) != 3 {
		t.Error(seen.unclear.list)
	}
}

func TestAFailedSectionLeavesNothing(t *testing.T) {
	var held []string
	_, err := plant(t, func(ctx context.Context, _ *soak, server *server) error {
		_, err := server.client().create(ctx, object{})
		noError(t, err)
		noError(t, server.signal(os.Kill))
		noError(t, exec.Command("sleep", "600").Start())
		held = server.cgroups
		ownFolder := t.TempDir() // another Cellar's start may clear the real cgroups at any moment
		if left := fmt.Sprint(server.remains(ctx, 0, []string{ownFolder})); !strings.Contains(left, `"sleep"`) || !strings.Contains(left, ownFolder) {
			t.Errorf("the remains are %s", left)
		}
		return context.Canceled
	})
	if !errors.Is(err, context.Canceled) {
		noError(t, err)
	}
	if processes, folders := descendants(), existing(held); len(processes)+len(folders) > 0 {
		t.Errorf("%v and %v are left", processes, folders)
	}
}

func TestOnlyDescendantsCountAsOurs(t *testing.T) {
	child := exec.Command("sleep", "600")
	noError(t, child.Start())
	ours, _ := readProcess(child.Process.Pid)
	if parent, _ := readProcess(os.Getppid()); parent.isOurs() || !ours.isOurs() {
		t.Error("ancestry is misread")
	}
	earlier := ours
	earlier.started = "1"
	if earlier.kill() || !ours.kill() || child.Wait() == nil {
		t.Error("only the process that was listed should be killed, and not another with its pid")
	}
}

func TestASectionWithoutRoomIsRefused(t *testing.T) {
	for want, needs := range map[string]room{"memory": {memory: 1 << 60}, "processes": {processes: 1 << 40}, "open files": {descriptors: 1 << 40}} {
		s := &soak{report: report{out: t.Output()}}
		if err := s.run(t.Context(), section{needs: func(*soak) room { return needs }}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a lack of %s", err, want)
		}
	}
}
