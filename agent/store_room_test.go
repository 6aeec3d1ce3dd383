package agent_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

func TestADirectoryStoreKeepsEachOwnerToItsLimit(t *testing.T) {
	dir := t.TempDir()
	open := func(owner string) *agent.DirectoryStore {
		return &agent.DirectoryStore{Dir: dir, Owner: owner, Limit: 1 << 20}
	}
	save := func(store *agent.DirectoryStore, key string, want error) {
		t.Helper()
		if _, err := store.Save(t.Context(), key, "a.bin", strings.NewReader(strings.Repeat("x", 400<<10))); !errors.Is(err, want) {
			t.Fatalf("saving under %s gave %v, want %v", key, err, want)
		}
	}
	save(&agent.DirectoryStore{Dir: dir}, "Old", nil) // as a release did, with no owner
	ann := open("ann")
	save(ann, "Old", nil)
	save(ann, "New", cellar.ErrTooLarge)
	save(open("bob"), "Bob's", nil)

	restarted := open("ann")
	if restarted.Used() != ann.Used() {
		t.Errorf("a new store counts %d bytes, and the old one %d", restarted.Used(), ann.Used())
	}
	save(restarted, "New", cellar.ErrTooLarge)
	if err := restarted.Delete(t.Context(), "Old", "a.bin"); err != nil || restarted.Used() != 0 {
		t.Fatalf("after a delete (%v), %d bytes are counted", err, restarted.Used())
	}
	save(restarted, "New", nil)
}

func TestWhatAKilledProcessHalfWroteIsRemoved(t *testing.T) {
	store := &agent.DirectoryStore{Dir: t.TempDir()}
	partial, long := filepath.Join(store.Folder("other"), ".partial-ABC"), time.Now().Add(-24*time.Hour)
	if err := errors.Join(os.Mkdir(store.Folder("other"), 0o700), os.WriteFile(partial, nil, 0o600), os.Chtimes(partial, long, long)); err != nil {
		t.Fatal(err)
	}
	if _, err := store.Save(t.Context(), "key", "a", strings.NewReader("")); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(partial); err == nil {
		t.Error("it is still there")
	}
}
