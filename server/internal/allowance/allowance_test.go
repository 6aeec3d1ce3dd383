package allowance

import (
	"sync/atomic"
	"testing"
)

func TestSharesAreBoundedTogether(t *testing.T) {
	var pool atomic.Int64
	a, b := &Share{Pool: &pool, Limit: 100, Free: 10}, &Share{Pool: &pool, Limit: 100, Free: 10}
	check := func(what string, holds bool) {
		t.Helper()
		if !holds {
			t.Fatalf("it is not so that %s; the pool has %d", what, pool.Load())
		}
	}
	check("a share that is alone may pass the limit", a.Take(500) && pool.Load() == 490)
	check("another still has its free part", b.Take(10))
	check("it has no more", !b.Take(1) && pool.Load() == 490)
	a.Release()
	check("a released share is not counted again", !a.Take(11) && pool.Load() == 0)
	c := &Share{Pool: &pool, Limit: 100}
	check("two fill the pool exactly", b.Take(60) && c.Take(40) && !c.Take(1))
	b.Release()
	c.Release()
	check("all comes back", pool.Load() == 0)
	check("a share without a pool has no bound", new(Share).Take(1<<40))
}
