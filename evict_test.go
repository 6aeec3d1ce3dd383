package cellar_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestOnlyAnIdleEvictableSandboxMakesRoomForItsOwnTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := &cellartest.Fake{}
		fake.Handle("hang", cellartest.Hang)
		all := cellar.NewManager(fake, cellar.Config{MaxSandboxes: 3})
		defer func() { _ = all.Close() }()
		ann, bob := all.Tenant("ann", 0), all.Tenant("bob", 0)
		open := func(key string) *cellar.Sandbox {
			sandbox, err := ann.Sandbox(t.Context(), key)
			must(t, err)
			return sandbox
		}
		full := func(manager *cellar.Manager, why string) {
			if _, err := manager.Sandbox(t.Context(), "more"); !errors.Is(err, cellar.ErrFull) {
				t.Fatalf("%s, but got %v", why, err)
			}
		}
		kept, busy, idle := open("kept"), open("busy"), open("idle")
		busy.SetEvictable(0)
		idle.SetEvictable(10 * time.Second)
		go func() { _, _ = busy.Run(t.Context(), "hang") }()
		time.Sleep(9 * time.Second)
		full(ann, "none has been idle for long enough")
		time.Sleep(time.Second)
		full(bob, "they are another tenant's")
		open("new").SetEvictable(0)
		must(t, errors.Join(kept.Renew(t.Context(), 0), busy.Renew(t.Context(), 0)))
		result, err := open("idle").Run(t.Context(), "1")
		if must(t, err); result.State != cellar.StateLost || !strings.Contains(result.Hint, "to make room") {
			t.Fatalf("the evicted key's next result is %+v", result)
		}
	})
}
