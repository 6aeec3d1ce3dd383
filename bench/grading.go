package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
)

func benchGrading(ctx context.Context, b *bench) error {
	const code, cases, burst = "print(sum(map(int, input().split())))", 400, 10_000
	backend, err := native.New(ctx, native.Config{Environment: cellar.Environment{Python: b.python, Preload: []string{}}})
	if err != nil {
		return err
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()
	if err := manager.Warm(ctx, cellar.Spec{}); err != nil {
		return err
	}
	grade := func(count int) error {
		submission := cellar.Submission{Code: code, Cases: slices.Repeat([]cellar.Case{{Stdin: "40 2\n", Expected: new("42")}}, count)}
		judgement, err := manager.Judge(ctx, submission)
		if err == nil && judgement.Passed != count {
			err = fmt.Errorf("a correct program got %s", judgement.Verdict)
		}
		return err
	}
	each := func(count int, action func() error) func() (samples, error) {
		return func() (samples, error) {
			taken, err := measure(1, func() (func(), error) { return nil, action() })
			if err == nil {
				taken[0] /= float64(count)
			}
			return taken, err
		}
	}
	plain := &contender{label: "a case in a new process on each core, no isolation", round: each(cases, func() error {
		var runs errgroup.Group
		runs.SetLimit(runtime.GOMAXPROCS(0))
		for range cases {
			runs.Go(func() error {
				command := exec.CommandContext(ctx, b.python, "-c", code)
				command.Stdin = strings.NewReader("40 2\n")
				_, err := command.Output()
				return err
			})
		}
		return runs.Wait()
	})}
	ours := &contender{label: fmt.Sprintf("Cellar, a case of a program's %d", cases), round: each(cases, func() error { return grade(cases) })}
	if err := takeTurns([]*contender{plain, ours}); err != nil {
		return err
	}
	b.atLeast("a new process ÷ Cellar", plain.taken.median()/ours.taken.median(), 3)

	failures := make([]error, burst)
	taken, _ := each(burst, func() error {
		var calls sync.WaitGroup
		for i := range failures {
			calls.Go(func() { failures[i] = grade(1) })
		}
		calls.Wait()
		return nil
	})()
	taken.show("Cellar, one of 10,000 programs sent at once")
	failures = slices.DeleteFunc(failures, func(err error) bool { return err == nil })
	b.atMost("failures in that burst", float64(len(failures)), 0)
	return errors.Join(failures[:min(len(failures), 3)]...)
}
