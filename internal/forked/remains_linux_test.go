package forked_test

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
	"github.com/cellar/cellar/internal/forked"
)

func TestADeadSandboxIsClearedAwayThoughNobodyAsksForIt(t *testing.T) {
	b, manager := bare(t)
	abandoned := open(t, manager, cellar.Spec{})
	dead := currentTemplate(b)
	var cgroups []string
	for _, pid := range descendants(dead.Launcher().Pid) {
		cgroups = append(cgroups, cgroupsOf(pid)...)
	}
	dead.Kill()
	eventually(t, "the death shows", func() bool { return !dead.Alive() })
	open(t, manager, cellar.Spec{})
	eventually(t, "its cgroups are gone and its launcher is reaped", func() bool {
		return !slices.ContainsFunc(cgroups, exists) && dead.Holders() == 0
	})
	if _, err := abandoned.Run(t.Context(), "1"); !errors.Is(err, cellar.ErrLost) {
		t.Errorf("its user is told %v", err)
	}
}

func TestDeadSandboxesDoNotFillTheCap(t *testing.T) {
	b := start(t, native.Config{Environment: cellar.Environment{Preload: []string{}}, Spares: -1})
	manager := cellar.NewManager(b, cellar.Config{MaxSandboxes: 1})
	defer func() { _ = manager.Close() }()
	abandoned := open(t, manager, cellar.Spec{})
	if _, err := manager.Sandbox(t.Context(), "next"); !errors.Is(err, cellar.ErrFull) {
		t.Fatalf("beside a live sandbox, got %v", err)
	}
	currentTemplate(b).Kill()
	eventually(t, "there is room", func() bool {
		_, err := manager.Sandbox(t.Context(), "next")
		return err == nil
	})
	if _, err := manager.Get(t.Context(), abandoned.ID()); !errors.Is(err, cellar.ErrLost) {
		t.Errorf("its user is told %v", err)
	}
}

func TestRemovalIsTriedAgainUntilTheBackEndCloses(t *testing.T) {
	for name, c := range map[string]struct{ succeedsAt, closesAt, want int }{"late": {3, 0, 3}, "never": {0, 1, 1}} {
		life, end := context.WithCancel(t.Context())
		tries := 0
		forked.Retry(life, time.Duration(c.closesAt)*time.Hour, func() error {
			if tries++; tries == c.closesAt {
				end()
			} else if tries == c.succeedsAt {
				return nil
			}
			return syscall.EBUSY
		})
		if end(); tries != c.want {
			t.Errorf("%s: %d tries", name, tries)
		}
	}
}
