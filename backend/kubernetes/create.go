package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/spares"
)

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	b.cluster.log.Use(request.Logger)
	r := b.newRecord(request)
	if _, err := r.lease(); err != nil {
		return nil, err
	}
	from, err := &state{}, error(nil)
	if snapshot := request.Spec.Snapshot; snapshot != "" {
		if from, err = b.findSnapshot(ctx, r.Tenant, snapshot); err != nil {
			return nil, err
		}
	}
	spec := request.Spec
	from.Variables, spec.Limits.TTL = spec.Env, r.podTTL()
	made, err := b.obtain(ctx, spec)
	if errors.Is(err, cellar.ErrFull) && r.Key != "" { // the last place may have gone to a rival for this key
		if winner, _, lost := b.join(ctx, r.leaseName(), "", request); lost == nil {
			return winner, nil
		}
	}
	if err != nil {
		return nil, err
	}
	b.cluster.log.LeftOut(made.LeftOut())
	first, err := b.restore(ctx, made, r, from, false)
	if err != nil {
		b.cluster.log.Removal(made.Close(ctx))
		return nil, snapshotError(err, spec.Snapshot)
	} else if r.Kept != nil {
		r.Kept.use(first)
	}
	r.pod, r.created, r.used = made.name, time.Now(), time.Now()
	if winner, err := b.publish(ctx, r, request); winner != nil || err != nil {
		b.cluster.log.Removal(made.Close(ctx)) // its TTL ends it in any case
		if r.Kept != nil {
			b.cluster.discard(ctx, r.Tenant, r.Kept.Save)
		}
		if err != nil {
			return nil, err
		}
		return winner, nil
	}
	s := b.newSandbox(r, request, made)
	if r.Kept == nil && first.News != nil { // it runs one cell
		s.news.Store(cellar.DefaultKernel, first.News)
	}
	if err := b.assign(ctx, made, r); err != nil {
		return nil, errors.Join(err, s.Close(context.WithoutCancel(ctx)))
	}
	b.checkNetwork()
	return s, nil
}

// publish stores a new record, unless its key has a live sandbox, which it returns.
func (b *backend) publish(ctx context.Context, r *record, own cellar.Request) (*sandbox, error) {
	for range maxConflicts {
		// A request that was given up on could still store a record whose pod is gone.
		if err := b.cluster.storeRecord(context.WithoutCancel(ctx), r); !apierrors.IsAlreadyExists(err) {
			return nil, err
		}
		if _, err := b.cluster.getRecord(context.WithoutCancel(ctx), r.leaseName(), r.ID); err == nil {
			return nil, nil // client-go repeated a request that timed out after it was stored
		}
		winner, holder, err := b.join(ctx, r.leaseName(), "", own)
		if holder != nil && holder.Ending != nil {
			err = b.cluster.removeRecord(ctx, holder.stored)
		}
		if winner != nil || err != nil && !errors.Is(err, cellar.ErrNotFound) {
			return winner, err
		}
	}
	return nil, errors.New("the key's sandbox keeps being replaced by another process: try again")
}

// obtain returns a pod that has been given the spec: a spare if there is one.
func (b *backend) obtain(ctx context.Context, spec cellar.Spec) (*pod, error) {
	wanted, err := spares.ShapeOf(spec, b.environments)
	if err != nil {
		return nil, err
	}
	options, err := b.guestOptions(ctx, spec)
	if err != nil {
		return nil, err
	}
	start := func() (*pod, error) {
		probing := b.network.running()
		made, err := b.startPod(ctx, wanted)
		if errors.Is(err, cellar.ErrFull) && probing { // the probe's pods may hold the last places
			b.network.wait(ctx)
			made, err = b.startPod(ctx, wanted)
			for giveUp := time.Now().Add(quotaLag); errors.Is(err, cellar.ErrFull) && time.Now().Before(giveUp); {
				time.Sleep(quotaLag / 20)
				made, err = b.startPod(ctx, wanted)
			}
		}
		if errors.Is(err, cellar.ErrFull) { // the last place may be held by a spare that is starting
			limited, cancel := context.WithTimeout(ctx, min(requestTimeout, b.config.StartTimeout))
			defer cancel()
			_ = b.pool.Fill(limited, wanted)
			if spare, ok := b.pool.Take(wanted); ok {
				return spare, nil
			}
		}
		return made, err
	}
	made, err := b.pool.Claim(ctx, wanted, start, func(ctx context.Context, p *pod) error { return p.claim(ctx, spec, options) })
	if errors.Is(err, cellar.ErrLost) {
		return nil, errors.New("no sandbox was made: the connection to its pod broke; try again")
	}
	return made, err
}

// assign marks a pod as a sandbox's, and has the kubelet hold it to its maximum life.
func (b *backend) assign(ctx context.Context, made *pod, r *record) error {
	patch := map[string]any{"metadata": map[string]any{"labels": map[string]string{labelID: r.ID}}}
	if life := r.Limits.MaxLife; life > 0 {
		seconds := math.Ceil(r.created.Add(life).Sub(made.made).Seconds()) + 1 // the pod's start is rounded down
		patch["spec"] = map[string]int64{"activeDeadlineSeconds": int64(min(max(seconds, 1), math.MaxInt32))}
	}
	encoded, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	return b.cluster.pods.patch(ctx, made.name, encoded)
}

func (b *backend) guestOptions(ctx context.Context, spec cellar.Spec) (client.Options, error) {
	index, err := b.hostIndex.get(ctx, spec.Network)
	return client.Options{WatchMemory: true, Recovery: true, Isolated: true, Index: index}, err
}

// hostIndex is the package index that this machine's pip is configured with.
type hostIndex struct {
	mu     sync.Mutex
	python *boot.Environment
}

func (h *hostIndex) get(ctx context.Context, network cellar.Network) (*egress.Index, error) {
	if !network.PackageIndex {
		return nil, nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.python == nil {
		environments, err := boot.Resolve(ctx, cellar.Environment{}, nil, nil)
		if err != nil {
			return nil, fmt.Errorf("Network.PackageIndex asks this machine's pip for its index: %w", err)
		}
		h.python = environments[""]
	}
	return h.python.PackageIndex(ctx, network)
}
