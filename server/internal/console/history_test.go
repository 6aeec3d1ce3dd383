package console

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

func TestHistoryBoundsEachTenantsMemory(t *testing.T) {
	history, hers, his := &History{}, make(chan struct{}), make(chan struct{})
	defer close(his)
	// A fake back end would keep every chart too, so this stands in for the manager.
	chart := func(tenant, id string, done chan struct{}) {
		var listen func(cellar.Output)
		_, finish := history.Observe(t.Context(), cellar.Call{
			Sandbox: cellar.Info{Tenant: tenant, ID: id}, SandboxDone: done, Listen: func(given func(cellar.Output)) { listen = given },
		})
		listen(cellar.Output{Kind: cellar.OutputDisplay, Display: cellar.Display{"image/png": strings.Repeat("A", 1<<20)}})
		finish(&cellar.Result{}, nil)
	}
	history.Observe(t.Context(), cellar.Call{Sandbox: cellar.Info{Tenant: "ann", ID: "running"}, SandboxDone: hers, Listen: func(func(cellar.Output)) {}})
	for i := range 50 { // more than half of what one tenant may hold
		chart("bob", fmt.Sprint(i/5), his)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heap()
	for i := range 200 {
		chart("ann", fmt.Sprint(i/5), hers)
	}
	if grown := heap() - before; grown < maxTenantHistory/2 || grown > maxTenantHistory+8<<20 {
		t.Fatalf("200 MiB of charts take %d bytes", grown)
	}
	if len(history.since("bob", "0", 0).Kept) != 5 {
		t.Fatal("one tenant's charts pushed out another's")
	}
	if len(history.since("ann", "running", 0).Kept) != 1 {
		t.Fatal("a running cell, and its Stop button, gave way to finished ones")
	}
	close(hers)
	for deadline := time.Now().Add(time.Minute); heap()-before > 8<<20; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("her history is not freed")
		}
	}
	runtime.KeepAlive(history)
}

// BenchmarkHistory gives what the history adds to a cell that takes no time.
func BenchmarkHistory(b *testing.B) {
	history, done := &History{}, make(chan struct{})
	defer close(done)
	var listen func(cellar.Output)
	call := cellar.Call{Code: "1 + 1", SandboxDone: done, Listen: func(given func(cellar.Output)) { listen = given }}
	value, result := cellar.Output{Kind: cellar.OutputValue, Display: cellar.Display{"text/plain": "2"}}, &cellar.Result{Status: cellar.StatusOK}
	for b.Loop() {
		_, finish := history.Observe(b.Context(), call)
		listen(value)
		finish(result, nil)
	}
}
