package native

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/cellar/cellar"
)

func TestAStalledMountFailsAlone(t *testing.T) {
	b, manager := bare(t)
	neighbour := open(t, manager, cellar.Spec{})
	value(t, neighbour, "kept = 42")
	template := currentTemplate(b)
	spec := cellar.Spec{Limits: cellar.DefaultLimits(), Mounts: []cellar.Mount{{Host: t.TempDir(), Guest: "/data"}}}

	// A stopped launcher is as silent as one that waits for a dead file server.
	b.forkTimeout = 200 * time.Millisecond
	_ = template.launcher.Process.Signal(syscall.SIGSTOP)
	_, err := template.askLauncher(t.Context(), spec.Mounts[0].Host, 0)
	_ = template.launcher.Process.Signal(syscall.SIGCONT)
	b.forkTimeout = forkTimeout
	if wantError(t, err, spec.Mounts[0].Host, "did not answer"); errors.Is(err, errRetry) {
		t.Error("the template was blamed")
	}

	value(t, open(t, manager, spec), "open('/data/a', 'w').close()")
	if got := value(t, neighbour, "kept"); got != "42" || currentTemplate(b) != template {
		t.Errorf("the neighbour has %s, and the template was replaced: %v", got, currentTemplate(b) != template)
	}
}
