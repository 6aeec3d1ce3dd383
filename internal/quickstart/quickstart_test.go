package quickstart

import (
	"os"
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestTheUsualPaceIsBackAfterTheFirstCollection(t *testing.T) {
	if os.Getenv("GOGC") != "" {
		return // the user's setting is left alone
	}
	read := func(name string) uint64 {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	if percent := read("/gc/gogc:percent"); percent != firstPercent && read("/gc/cycles/total:gc-cycles") == 0 {
		t.Errorf("before the first collection GOGC is %d", percent)
	}
	runtime.GC()
	for deadline := time.Now().Add(time.Minute); read("/gc/gogc:percent") != 100; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("GOGC never came back to 100")
		}
	}
}
