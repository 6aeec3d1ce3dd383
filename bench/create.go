package main

import (
	"context"
	"time"

	"github.com/cellar/cellar"
)

func benchCreate(ctx context.Context, b *bench) error {
	peer := func(label, name string, count int) *contender {
		return b.peerContender(ctx, label, name, count, dataCell)
	}
	ours := func(label string, spares int) *contender {
		return &contender{label: label, ours: true, round: func() (samples, error) { return b.createAndRun(ctx, spares) }}
	}
	ipykernel, floor := peer("ipykernel, no isolation", "ipykernel_first", 2), peer("the floor: a bare fork, no isolation", "floor", 20)
	forked, spare := ours("Cellar, no spare ready", -1), ours("Cellar, from a spare", 0)
	alone := peer("the cell alone, in a Python that has run it", "alone", 20)
	all := []*contender{ipykernel, peer("a new process, no isolation", "process", 2), forked, floor, spare, alone}
	if err := takeTurns(all); err != nil {
		return err
	}
	b.atMost("no spare ÷ floor", forked.taken.median()/floor.taken.median(), 1.3)
	b.atMost("from a spare ÷ the cell alone", spare.taken.median()/alone.taken.median(), 1.4)
	b.atLeast("ipykernel ÷ no spare", ipykernel.taken.median()/forked.taken.median(), 40)
	if b.chart == "" {
		return nil
	}
	return writeChart(b.chart, "Create, and a first pandas cell", all)
}

func (b *bench) createAndRun(ctx context.Context, spares int) (taken samples, err error) {
	err = b.withManager(ctx, spares, func(manager *cellar.Manager) error {
		taken, err = measure(20, func() (func(), error) {
			sandbox, err := open(ctx, manager, cellar.Spec{}, dataCell)
			return func() {
				_ = sandbox.Close()
				time.Sleep(settleTime)
			}, err
		})
		return err
	})
	return taken, err
}
