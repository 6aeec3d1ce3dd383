package kubernetes

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/spares"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func (n *namespace) awaitEnd(pod string) {
	n.t.Helper()
	eventually(n.t, pod+" to end", func() bool {
		state, err := n.admin.getPod(n.t.Context(), pod)
		must(n.t, err)
		return state == nil || state.Status.Phase == corev1.PodSucceeded || state.Status.Phase == corev1.PodFailed
	})
}

func wantSuccessor(t *testing.T, manager *cellar.Manager, key, cause string) {
	t.Helper()
	if result := run(t, open(t, manager, key, cellar.Spec{}), "pass"); result.State != cellar.StateLost || !strings.Contains(result.Hint, cause) {
		t.Errorf("the key's next sandbox does not say %q: %+v", cause, result)
	}
}

func TestPodsEndWithEveryReplicaDown(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	manager := n.replica()
	lasting, idle := open(t, manager, "lasting", cellar.Spec{}), open(t, manager, "idle", cellar.Spec{})
	wantValue(t, lasting, "kept = 1", "")
	idlePod := n.podOf(idle)
	mortal := open(t, manager, "mortal", cellar.Spec{Limits: cellar.Limits{MaxLife: 10 * time.Second}})
	mortalPod := n.podOf(mortal)
	must(t, idle.Renew(t.Context(), 2*time.Second))
	must(t, manager.Close())
	n.awaitEnd(idlePod)
	n.awaitEnd(mortalPod)

	manager = n.replica()
	if listed, err := manager.List(t.Context()); err != nil || len(listed) != 1 || listed[0].Key != "lasting" {
		t.Errorf("listed %+v (%v)", listed, err)
	}
	_, err := manager.Get(t.Context(), idle.ID())
	wantError(t, err, cellar.ErrExpired, "2s without use")
	_, err = manager.Get(t.Context(), mortal.ID())
	wantError(t, err, cellar.ErrExpired, "maximum life")
	wantValue(t, open(t, manager, "lasting", cellar.Spec{}), "kept", "1")
	wantSuccessor(t, n.replica(), "idle", "expired")
}

func TestAPodEvictedByADrainIsReported(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	manager := n.replica()
	sandbox := open(t, manager, "key", cellar.Spec{})
	pod := n.podOf(sandbox)
	result := sleepThen(t, sandbox, func() {
		eviction := fmt.Appendf(nil, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, pod)
		must(t, n.admin.pods.change(t.Context(), n.admin.pods.request("POST").Name(pod).SubResource("eviction").Body(eviction)))
	})
	if result.Status != cellar.StatusCrashed || result.State != cellar.StateLost || !strings.Contains(result.Hint, "evicted") {
		t.Errorf("the running cell gave %+v", result)
	}
	_, err := sandbox.Run(t.Context(), "pass")
	wantError(t, err, cellar.ErrLost, "evicted")
	wantSuccessor(t, n.replica(), "key", "evicted")
}

func TestAPodEvictedByItsNodeIsReported(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	manager := n.replica()
	sandbox := open(t, manager, "key", cellar.Spec{})
	pod := n.podOf(sandbox)
	must(t, manager.Close())
	// What a kubelet writes when its node runs short, which the rig's machine must not.
	n.kubectl("patch", "pod", pod, "--subresource", "status", "--type", "merge", "--patch",
		`{"status": {"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory. "}}`)
	_, err := n.replica().Get(t.Context(), sandbox.ID())
	wantError(t, err, cellar.ErrLost, "evicted (The node was low on resource: memory)")
}

func TestTheSweepRemovesOnlyWhatIsOver(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	manager := n.replica()
	lasting := open(t, manager, "lasting", cellar.Spec{Limits: cellar.Limits{TTL: 100 * time.Hour}})
	overdue := open(t, manager, "overdue", cellar.Spec{})
	lastingPod := n.podOf(lasting)
	// A pod that never started and whose maker has died, and one that is someone else's.
	maker := &backend{environments: map[string]cellar.Environment{"": {Image: testenv.BareImage}}}
	abandoned, foreign := maker.manifest("abandoned", spares.Shape{}), maker.manifest("foreign", spares.Shape{})
	abandoned.Spec.SchedulerName, foreign.Spec.SchedulerName, foreign.Labels = "none", "none", nil
	must(t, n.admin.pods.create(t.Context(), abandoned))
	must(t, n.admin.pods.create(t.Context(), foreign))
	user, err := connect(n.config())
	must(t, err)

	must(t, user.sweep(t.Context(), time.Now()))
	if pods := n.podNames(); len(pods) != 4 {
		t.Errorf("a sweep with nothing to do left %v", pods)
	}
	must(t, user.sweep(t.Context(), time.Now().Add(time.Hour)))
	if pods := n.podNames(); !slices.Equal(pods, []string{lastingPod, "foreign"}) {
		t.Errorf("an hour on, the pods are %v", pods)
	}
	_, err = n.replica().Get(t.Context(), overdue.ID())
	wantError(t, err, cellar.ErrExpired)
	must(t, user.sweep(t.Context(), time.Now().Add(endingLife+time.Hour)))
	_, err = n.replica().Get(t.Context(), overdue.ID())
	wantError(t, err, cellar.ErrNotFound)
	wantValue(t, lasting, "1", "1")
}
