package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

// benchThrowAway times cells that each get a sandbox of their own, beside the peers that have a fork or a pool.
func benchThrowAway(ctx context.Context, b *bench) error {
	const batch = 100
	err := b.withServer(ctx, nil, func(s *server) error {
		ours := &contender{label: "100 throw-away pandas cells: Cellar, through HTTP", round: func() (samples, error) {
			time.Sleep(time.Second) // the last contender's processes end
			return measure(1, func() (func(), error) { return nil, s.runMany(batch, dataCell) })
		}}
		forkserver := b.peerContender(ctx, "the same: Python's forkserver, no isolation", "forkserver", batch, dataCell)
		return b.against([]*contender{ours, forkserver}, b.peerContender(ctx, "the same: sandlock's clones", "sandlock", batch, dataCell), "sandlock", 0.9)
	})
	if err != nil {
		return err
	}
	return b.withServer(ctx, []string{"--preload", ""}, func(s *server) error {
		ours := &contender{label: "a throw-away trivial cell: Cellar's spares, through HTTP", round: func() (samples, error) {
			return measure(10, func() (func(), error) {
				return func() { time.Sleep(3 * settleTime) }, s.run("/v1/run", trivialCell)
			})
		}}
		if err := b.against([]*contender{ours}, b.peerContender(ctx, "the same: kern's prewarmed pool", "kern_prewarmed", 10, trivialCell), "kern", 1); err != nil {
			return err
		}
		const sustained = 3000
		started := time.Now()
		if err := s.runMany(sustained, trivialCell); err != nil {
			return err
		}
		b.atLeast("throw-away trivial cells a second, sustained", sustained/time.Since(started).Seconds(), 120)
		return nil
	})
}

// against has the contenders take turns, and judges the first against a peer that some machines cannot run.
func (b *bench) against(all []*contender, peer *contender, name string, target float64) error {
	if _, err := peer.round(); err != nil {
		fmt.Println(name, "does not run here:", err)
		return takeTurns(all)
	}
	if err := takeTurns(append(all, peer)); err != nil {
		return err
	}
	b.atMost("Cellar ÷ "+name, all[0].taken.median()/peer.taken.median(), target)
	return nil
}

// runMany sends throw-away cells from four clients.
func (s *server) runMany(count int, code string) error {
	var clients errgroup.Group
	clients.SetLimit(4)
	for range count {
		clients.Go(func() error { return s.run("/v1/run", code) })
	}
	return clients.Wait()
}
