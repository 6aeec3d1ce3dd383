package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/spares"
)

// Kubernetes accepts a NetworkPolicy whether or not anything enforces it. To find
// out, one short-lived pod of ours tries to connect to another. Neither runs a guest.

const (
	probePort = 8700
	// probeInterval is the least time between two probes that gave no answer.
	probeInterval = 10 * time.Minute
	// quotaLag is how long a cluster is given to count the probe's removed pods out of the quota.
	quotaLag = 5 * time.Second
	// unreachable is the exit code of connectCode when it cannot connect.
	unreachable = 3

	listenCode = `import socket, sys, time
six = socket.has_dualstack_ipv6()
listener = socket.create_server(("", int(sys.argv[1])), family=socket.AF_INET6 if six else socket.AF_INET, backlog=1024, dualstack_ipv6=six)
time.sleep(900)`
	// Some plugins apply a policy a moment after the pod has started.
	connectCode = `import socket, sys, time
time.sleep(2)
try:
    socket.create_connection((sys.argv[1], int(sys.argv[2])), 3)
except OSError:
    sys.exit(3)`

	openNetwork = "the network is open: one sandbox pod reached another, so code can reach whatever the cluster's pods can; " +
		"apply deploy/kubernetes/sandboxes.yaml, and use a CNI plugin that enforces NetworkPolicy"
	uncheckedNetwork = "the network is not known to be closed"
)

// networkCheck holds what the probe has found.
type networkCheck struct {
	mu      sync.Mutex
	done    chan struct{} // set while a probe runs, and closed when its pods are gone
	decided bool
	open    bool
	failure error
	retryAt time.Time
}

// doubts is [cellar.Capabilities.Doubts]. The network counts as open until it is seen to be closed.
func (n *networkCheck) doubts() map[cellar.Feature]string {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.open:
		return map[cellar.Feature]string{cellar.FeatureNetwork: openNetwork}
	case n.decided:
		return nil
	}
	return map[cellar.Feature]string{cellar.FeatureNetwork: fmt.Sprintf("%s: %v", uncheckedNetwork, cmp.Or(n.failure, errors.New("the probe has not ended")))}
}

func (n *networkCheck) running() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.done != nil
}

// wait returns when no probe is running.
func (n *networkCheck) wait(ctx context.Context) {
	n.mu.Lock()
	done := n.done
	n.mu.Unlock()
	if done != nil {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// checkNetwork starts the probe in the background, unless its answer is known.
func (b *backend) checkNetwork() {
	n := &b.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.decided || n.done != nil || time.Now().Before(n.retryAt) {
		return
	}
	n.done = make(chan struct{})
	b.background.Go(func() {
		open, err := b.probeNetwork(b.life, probePort)
		if open {
			b.cluster.log.Warn(openNetwork, "namespace", b.config.Namespace)
		} else if err != nil && b.life.Err() == nil {
			b.cluster.log.Warn(uncheckedNetwork, "namespace", b.config.Namespace, "error", err)
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		close(n.done)
		n.done, n.decided, n.open, n.failure, n.retryAt = nil, err == nil, open, err, time.Now().Add(probeInterval)
	})
}

// probeNetwork reports whether a pod can connect to a port of another, which listens on probePort.
func (b *backend) probeNetwork(ctx context.Context, port int) (open bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, b.config.StartTimeout+requestTimeout)
	defer cancel()
	listener := b.probePod(listenCode, strconv.Itoa(probePort))
	// No policy stops the kubelet, so readiness shows that there is something to connect to.
	listener.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
		PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(probePort)}},
	}
	defer b.removeProbePod(listener)
	state, err := b.runProbePod(ctx, listener, func(state *corev1.Pod) bool {
		_, err := netip.ParseAddr(state.Status.PodIP)
		return err == nil && len(state.Status.ContainerStatuses) > 0 && state.Status.ContainerStatuses[0].Ready
	})
	if err != nil {
		return false, err
	}
	caller := b.probePod(connectCode, state.Status.PodIP, strconv.Itoa(port))
	defer b.removeProbePod(caller)
	state, err = b.runProbePod(ctx, caller, func(state *corev1.Pod) bool {
		exit := containerState(state).Terminated
		return exit != nil && (exit.ExitCode == 0 || exit.ExitCode == unreachable)
	})
	if err != nil || containerState(state).Terminated.ExitCode == 0 {
		return err == nil, err
	}
	if state, err = b.cluster.getPod(ctx, listener.Name); err == nil && (state == nil || containerState(state).Running == nil) {
		err = errors.New("the probe's listener ended early")
	}
	return false, err
}

// probePod has a sandbox's labels, runtime and confinement, so that the same policies apply to it.
func (b *backend) probePod(code string, arguments ...string) *corev1.Pod {
	pod := b.manifest(newPodName(), spares.Shape{CPUs: 1})
	container := &pod.Spec.Containers[0]
	container.Command, container.Env = append([]string{container.Command[0], "-I", "-S", "-c", code}, arguments...), nil
	return pod
}

// runProbePod makes the pod, and returns its state once that is the wanted one.
func (b *backend) runProbePod(ctx context.Context, pod *corev1.Pod, wanted func(*corev1.Pod) bool) (found *corev1.Pod, failure error) {
	if err := b.cluster.createPod(ctx, pod); err != nil {
		return nil, err
	}
	err := b.cluster.watchPod(ctx, pod.Name, func(state *corev1.Pod) bool {
		if state != nil && wanted(state) {
			found = state
		} else {
			failure = startFailure(state, b.bootstrap(spares.Shape{}))
		}
		return found != nil || failure != nil
	})
	return found, cmp.Or(failure, err)
}

func (b *backend) removeProbePod(pod *corev1.Pod) {
	b.cluster.log.Removal(b.cluster.removePod(context.Background(), pod.Name))
}
