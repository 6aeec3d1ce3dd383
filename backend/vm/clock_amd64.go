package vm

import (
	"fmt"
	"sync"
	"time"
)

// emulatedCPU has what NumPy and snapshots need, and not the vector instructions that are slow to emulate.
// With xsave and no xsaveopt, QEMU 7.2 hangs as Linux turns the first on.
const emulatedCPU = "Nehalem,+xsave,+xsaveopt,level=13"

func readCounter() uint64

// clockHint tells an emulated kernel how fast the time-stamp counter runs, which is this machine's own.
// Its attempt to measure that fails on a busy host, and it then never boots.
var clockHint = sync.OnceValue(func() string {
	// Of many readings, the one that took the least time was not interrupted.
	sample := func() (at time.Time, ticks uint64) {
		shortest := ^uint64(0)
		for range 100 {
			before, now, after := readCounter(), time.Now(), readCounter()
			if after-before < shortest {
				shortest, at, ticks = after-before, now, before
			}
		}
		return at, ticks
	}
	start, first := sample()
	time.Sleep(100 * time.Millisecond)
	end, last := sample()
	return fmt.Sprintf(" tsc=reliable tsc_early_khz=%.0f", float64(last-first)/end.Sub(start).Seconds()/1000)
})
