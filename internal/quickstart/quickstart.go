// Package quickstart, when imported, puts off a program's first garbage
// collection. The vendors' SDKs allocate enough as they initialise to start one,
// which a command that lasts a tenth of a second has no use for.
package quickstart

import (
	"os"
	"runtime"
	"runtime/debug"
)

// firstPercent moves the first collection from a heap of 4 MiB to one of 12.
const firstPercent = 300

func init() {
	if os.Getenv("GOGC") == "" {
		usual := debug.SetGCPercent(firstPercent)
		runtime.AddCleanup(new([64]byte), func(percent int) { debug.SetGCPercent(percent) }, usual)
	}
}
