package vertex_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/vertex"
	"github.com/cellar/cellar/internal/testing/cloudstandin"
)

func open(t *testing.T, manager *cellar.Manager, key string) *cellar.Sandbox {
	t.Helper()
	sandbox, err := manager.Sandbox(t.Context(), key)
	must(t, err)
	return sandbox
}

func TestACellIsStoppedAtAnyMoment(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	manager := manage(t, service, vertex.Config{Engine: "1"})
	wantValue(t, manager, "runs = []", "")
	sandbox := open(t, manager, "key")

	// Its timeout comes while a slow request has the turn.
	held, release := make(chan struct{}), make(chan struct{})
	service.Inject(cloudstandin.Fault{On: ":execute", Hold: func() { close(held); <-release }})
	var slow sync.WaitGroup
	slow.Go(func() { _, _ = sandbox.StatFile(t.Context(), ".") })
	<-held
	result, err := sandbox.Run(t.Context(), "runs.append('late')", cellar.WithTimeout(100*time.Millisecond))
	close(release)
	slow.Wait()
	if must(t, err); result.Status != cellar.StatusTimeout || result.State != cellar.StateKept || !strings.Contains(result.Hint, "None of the code ran") {
		t.Errorf("got %+v", result)
	}
	wantValue(t, manager, "runs", "[]")

	// It is cancelled while it is sent: the request is served, refused, lost, or its reply is.
	for _, c := range []struct {
		fault cloudstandin.Fault
		runs  bool
	}{{cloudstandin.Fault{}, true}, {cloudstandin.Fault{Status: 429}, false}, {cloudstandin.Fault{Status: 503}, false}, {cloudstandin.Fault{Status: 503, Acted: true}, true}} {
		ctx, cancel := context.WithCancel(t.Context())
		c.fault.On, c.fault.Hold = ":execute", cancel
		service.Inject(c.fault)
		result, err := sandbox.Run(ctx, "runs.append(1)")
		if (err == nil) != c.runs || err == nil && (result.Status != cellar.StatusOK || result.State != cellar.StateKept) {
			t.Fatalf("%+v gave %+v, %v", c, result, err)
		}
		if runs := run(t, manager, "count, runs = len(runs), []\ncount").Text; runs != map[bool]string{false: "0", true: "1"}[c.runs] {
			t.Errorf("with %+v it ran %s times", c, runs)
		}
	}
}

// borrow returns a manager on a sandbox that another has made, and that sandbox's machine.
func borrow(t *testing.T, service *cloudstandin.Vertex) (*cellar.Manager, *cellar.Sandbox) {
	t.Helper()
	open(t, manage(t, service, vertex.Config{Engine: "1"}), "maker")
	name := service.Resources()[1]
	return manage(t, service, vertex.Config{Sandbox: name}), service.Sandbox(name)
}

func TestACancelledJobLeavesNoGuestInAnExistingSandbox(t *testing.T) {
	t.Parallel()
	service := cloudstandin.NewVertex(t)
	manager, machine := borrow(t, service)
	guests := func() string {
		result, err := machine.Shell(t.Context(), "ls -d .cellar-*")
		must(t, err)
		return result.Stdout
	}
	before := guests()
	ctx, cancel := context.WithCancel(t.Context())
	service.Inject(cloudstandin.Fault{On: ":execute", Status: 503, Acted: true, Hold: func() { cancel(); <-t.Context().Done() }})
	if _, err := manager.RunOnce(ctx, cellar.Job{Code: "1"}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if after := guests(); after != before || before == "" {
		t.Errorf("the guests were %q, and are %q", before, after)
	}
}
