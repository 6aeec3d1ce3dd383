package forked_test

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/forked"
)

func TestAStalledMountFailsAlone(t *testing.T) {
	b, manager := bare(t)
	neighbour := open(t, manager, cellar.Spec{})
	value(t, neighbour, "kept = 42")
	template := currentTemplate(b)
	spec := cellar.Spec{Limits: cellar.DefaultLimits(), Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data"}}}
	spec.Limits.CPUs = 0 // which an ordinary user may have no cgroup for

	// A stopped launcher is as silent as one that waits for a dead file server.
	b.inner.ForkTimeout = 3 * time.Second
	_ = template.Launcher().Signal(syscall.SIGSTOP)
	err := b.inner.CreateOnce(t.Context(), cellar.Request{Spec: spec})
	_ = template.Launcher().Signal(syscall.SIGCONT)
	b.inner.ForkTimeout = time.Minute
	if wantError(t, err, spec.Mounts[0].Host, "did not answer"); errors.Is(err, forked.ErrRetry) {
		t.Error("the template was blamed")
	}

	value(t, open(t, manager, spec), "open('/data/a', 'w').close()")
	if got := value(t, neighbour, "kept"); got != "42" || currentTemplate(b) != template {
		t.Errorf("the neighbour has %s, and the template was replaced: %v", got, currentTemplate(b) != template)
	}
}
