package forked

import (
	"context"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/spares"
)

// refillDelay is longer than a typical first cell takes on a spare.
const refillDelay = 10 * time.Millisecond

// spareShape returns the limits that a sandbox is confined to when it is forked,
// and whether a spare can serve the spec at all. The rest of a spec can come later.
func spareShape(request cellar.Request) (shape cellar.Limits, ok bool) {
	spec := &request.Spec
	shape = cellar.Limits{Memory: spec.Limits.Memory, Disk: spec.Limits.Disk, Processes: spec.Limits.Processes, CPUs: spec.Limits.CPUs}
	return shape, len(spec.Mounts) == 0 && request.Workspace == "" && !spec.FreshInterpreter
}

// newSpare makes a sandbox that has run a trial cell of ours, and no one else's code.
func (t *template) newSpare(ctx context.Context, shape cellar.Limits) (*sandbox, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, t.backend.ForkTimeout, errStalled)
	defer cancel()
	spare, err := t.fork(ctx, cellar.Request{Spec: cellar.Spec{Limits: shape}})
	if err != nil {
		return nil, err
	}
	return spares.Rehearsed(ctx, spare, t.backend.ForkTimeout)
}
