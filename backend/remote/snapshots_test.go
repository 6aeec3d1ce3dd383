package remote_test

import (
	"errors"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func TestSnapshotsOfOneTokensTenantsStayApart(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	manager := manage(t, serve(t, &cellartest.Fake{}, cellar.Limits{}))
	ann, bob := manager.Tenant("ann", 0), manager.Tenant("bob", 0)
	sandbox := open(t, ann, "key")
	snapshot, err := sandbox.Snapshot(t.Context(), "loaded")
	must(t, err)
	forks, err := sandbox.Fork(t.Context(), 1)
	must(t, errors.Join(err, sandbox.Pause(t.Context())))
	if fork := forks[0].Info(); snapshot.Key != "key" || fork.Key != "" || fork.Tenant != "ann" || !sandbox.Info().Paused {
		t.Errorf("the snapshot is %+v, the fork %+v and the sandbox %+v", snapshot, fork, sandbox.Info())
	}
	_, _, err = bob.Open(t.Context(), "", cellar.Spec{Snapshot: snapshot.ID})
	for _, err := range []error{err, open(t, bob, "key").Rollback(t.Context(), "loaded"), bob.DeleteSnapshot(t.Context(), snapshot.ID)} {
		if !errors.Is(err, cellar.ErrNoSnapshot) {
			t.Errorf("another tenant got %v", err)
		}
	}
	must(t, sandbox.Rollback(t.Context(), "loaded"))
	must(t, ann.Erase(t.Context(), "key"))
	if left, err := ann.Snapshots(t.Context()); len(left) > 0 || err != nil {
		t.Errorf("after Erase there are %v (%v)", left, err)
	}
}
