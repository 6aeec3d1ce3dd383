package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// patience bounds each call and each wait. What outlasts it has hung.
const patience = time.Minute

// pause reports whether the context outlasted it.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// eventually reports whether the condition came true within the limit.
func eventually(ctx context.Context, limit time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(limit)
	for wait := 5 * time.Millisecond; !condition(); wait = min(2*wait, 200*time.Millisecond) {
		if time.Now().After(deadline) || !pause(ctx, wait) {
			return false
		}
	}
	return true
}

// share has a number of clients do the jobs from first up to end, and returns the failures.
func share(ctx context.Context, clients, first, end int, job func(int) error) []string {
	var taken atomic.Int64
	var failed faults
	var group sync.WaitGroup
	for range clients {
		group.Go(func() {
			for ctx.Err() == nil {
				n := first + int(taken.Add(1)) - 1
				if n >= end {
					return
				}
				failed.add(job(n))
			}
		})
	}
	group.Wait()
	return failed.list
}
