package kubernetes

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/spares"
)

const (
	retryDelay = 250 * time.Millisecond
	// stopTimeout bounds asking a guest to end before its pod is deleted.
	stopTimeout = 2 * time.Second
	// A connection that has given no answer for quietTime is checked before its next use, for up to checkTimeout.
	quietTime, checkTimeout = 5 * time.Millisecond, time.Second
)

// pod is a connection to the guest in one pod.
type pod struct {
	*client.Instance
	cluster *cluster
	name    string
	made    time.Time    // zero if another process made it
	heard   atomic.Int64 // when the guest last answered, in Unix nanoseconds

	mu      sync.Mutex
	claimed bool
}

// startPod makes a pod and connects to its guest. It leaves nothing behind if it fails.
func (b *backend) startPod(ctx context.Context, wanted spares.Shape) (*pod, error) {
	name, made := newPodName(), time.Now()
	if err := b.cluster.createPod(ctx, b.manifest(name, wanted)); err != nil {
		return nil, err
	}
	started, err := b.awaitGuest(ctx, name, b.bootstrap(wanted))
	if err != nil {
		b.cluster.log.Removal(b.cluster.removePod(context.WithoutCancel(ctx), name)) // the sweep tries again
		return nil, err
	}
	started.made = made
	return started, nil
}

func newPodName() string { return "cellar-" + strings.ToLower(rand.Text()[:16]) }

func (c *cluster) createPod(ctx context.Context, pod *corev1.Pod) error {
	// A cancelled request could still make the pod, after its deletion.
	err := c.pods.create(context.WithoutCancel(ctx), pod)
	if apierrors.IsAlreadyExists(err) { // client-go repeats a request that timed out, and no other pod has this name
		return nil
	}
	return err
}

func (b *backend) awaitGuest(ctx context.Context, name string, bootstrap boot.Bootstrap) (*pod, error) {
	limited, cancel := context.WithTimeout(ctx, b.config.StartTimeout)
	defer cancel()
	var started *pod
	var obstacle error
	for started == nil && limited.Err() == nil {
		var failure error
		err := b.cluster.watchPod(limited, name, func(state *corev1.Pod) bool {
			if failure = startFailure(state, bootstrap); failure != nil {
				return true
			}
			if waiting := unscheduled(state); waiting != nil && obstacle == nil {
				b.progress("waiting: %v", waiting)
			}
			obstacle = unscheduled(state)
			return state.Status.Phase == corev1.PodRunning
		})
		if err == nil && failure == nil {
			started, err = b.cluster.attach(limited, name, bootstrap)
		}
		if failure != nil || isRefusal(err) {
			return nil, cmp.Or(failure, err)
		}
		if err != nil && limited.Err() == nil { // if the guest has died, the pod's status soon says why
			obstacle = err
			pause(limited)
		}
	}
	switch {
	case started != nil:
		return started, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case obstacle != nil:
		return nil, fmt.Errorf("the sandbox's pod did not start within %v: %w", b.config.StartTimeout, obstacle)
	}
	return nil, fmt.Errorf("the sandbox's pod did not start within %v: see `kubectl -n %s events --for pod/%s`, or raise kubernetes.Config.StartTimeout",
		b.config.StartTimeout, b.cluster.namespace, name)
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(retryDelay):
	}
}

// watchPod calls done with each state of a pod, or nil once it is deleted, until it returns true.
func (c *cluster) watchPod(ctx context.Context, name string, done func(*corev1.Pod) bool) error {
	state, err := c.getPod(ctx, name)
	if err != nil || done(state) {
		return err
	}
	options := metav1.ListOptions{Watch: true, FieldSelector: "metadata.name=" + name, ResourceVersion: state.ResourceVersion}
	watcher, err := c.pods.request(http.MethodGet).VersionedParams(&options, c.parameters).Watch(quietly(ctx))
	if err != nil {
		return c.explain(err)
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		state, isPod := event.Object.(*corev1.Pod)
		if isPod && done(state) || event.Type == watch.Deleted && done(nil) {
			return nil
		}
	}
	return errors.New("the watch on the pod ended")
}

func (b *backend) startSpare(ctx context.Context, wanted spares.Shape) (*pod, error) {
	spare, err := b.startPod(ctx, wanted)
	if err == nil {
		go spare.keepWhileSpare(func() bool { _, warmed := b.warmed.Load(wanted); return warmed })
	}
	return spare, err
}

// keepWhileSpare renews the short TTL that ends a spare whose process has died.
func (p *pod) keepWhileSpare(wanted func() bool) {
	for claimed := false; !claimed; {
		select {
		case <-p.Ended():
			return
		case <-time.After(unclaimedTTL / 5):
		}
		p.mu.Lock()
		if claimed = p.claimed; !claimed && wanted() {
			ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
			if p.KeepTTL(ctx, unclaimedTTL) != nil {
				p.Detach() // so that the pool passes it over
			}
			cancel()
		}
		p.mu.Unlock()
	}
}

// claim gives the pod its sandbox's spec and TTL.
func (p *pod) claim(ctx context.Context, spec cellar.Spec, options client.Options) error {
	p.mu.Lock()
	p.claimed = true
	p.mu.Unlock()
	if err := p.Configure(ctx, spec, options); err != nil {
		return err
	}
	// Without use, a very short TTL could run out before the sandbox is handed over.
	return p.KeepTTL(ctx, max(spec.Limits.TTL, time.Second))
}

// checkConnection makes Err tell of an end that has not been seen yet, as when another replica has
// just replaced the pod. A call sent into that end would fail, and could not safely be made again.
func (p *pod) checkConnection(ctx context.Context) {
	if p.Err() != nil || time.Since(time.Unix(0, p.heard.Load())).Abs() < quietTime {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	// Every release's guest answers this and does nothing, as no caller's kernel has a space in its name.
	_ = p.Control(ctx, "no kernel", cellar.KernelInterrupt)
}

// Close deletes the pod. The kubelet takes seconds to stop it, in which other
// processes could go on using it, so its guest is first told to end.
func (p *pod) Close(ctx context.Context) error {
	stopping, cancel := context.WithTimeout(ctx, stopTimeout)
	_ = p.KeepTTL(stopping, -time.Second)
	cancel()
	p.Detach()
	return p.cluster.removePod(context.WithoutCancel(ctx), p.name)
}

// removePod frees the pod's name and quota at once.
func (c *cluster) removePod(ctx context.Context, name string) error {
	if name == "" { // the sandbox is paused
		return nil
	}
	return c.pods.remove(ctx, name, metav1.NewDeleteOptions(0))
}
