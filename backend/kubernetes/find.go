package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
)

// reachTimeout is how long a pod may be said to run and yet not answer. A kubelet takes seconds to report an exit.
const reachTimeout = 45 * time.Second

func (b *backend) Find(ctx context.Context, query cellar.Request) (cellar.Instance, cellar.Info, error) {
	b.cluster.log.Use(query.Logger)
	name := keyLease(query.Tenant, query.Key)
	if query.ID != "" {
		records, newer, err := b.cluster.listRecords(ctx, fmt.Sprintf("%s=%s,%s=%s", labelTenant, digest(query.Tenant), labelID, query.ID))
		switch {
		case len(records) > 0:
			name = records[0].leaseName()
		case len(newer) > 0:
			name = newer[0].Name // reading it gives the error
		default:
			return nil, cellar.Info{}, cmp.Or(err, cellar.ErrNotFound)
		}
	}
	found, r, err := b.join(ctx, name, query.ID, query)
	if err != nil {
		return nil, cellar.Info{}, err
	}
	b.checkNetwork()
	return found, r.info(), nil
}

// join leaves a paused sandbox paused.
func (b *backend) join(ctx context.Context, lease, id string, own cellar.Request) (*sandbox, *record, error) {
	reached, r, err := b.reach(ctx, lease, id, own)
	if err != nil && !errors.Is(err, errPaused) {
		return nil, r, err
	}
	return b.newSandbox(r, own, reached), r, nil
}

// reach connects to the pod that a lease names. If the sandbox has ended or is paused,
// the error says why and the record is returned with it. Other errors may be temporary.
func (b *backend) reach(ctx context.Context, lease, id string, given cellar.Request) (*pod, *record, error) {
	limited, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	for {
		r, err := b.cluster.checkRecord(ctx, lease, id)
		if err != nil {
			return nil, r, err
		} else if r.paused() {
			return nil, r, errPaused
		}
		spec := r.spec(given)
		options, err := b.guestOptions(ctx, spec)
		if err != nil {
			return nil, nil, err
		}
		options.Variables = r.Variables
		reached, err := b.cluster.attach(limited, r.pod, boot.Bootstrap{Environment: cellar.Environment{Python: r.Python}})
		if err == nil {
			if _, err = reached.Serve(spec, options); err != nil {
				reached.Detach()
				return nil, nil, err
			}
			if err = reached.RenewTrust(limited); err == nil { // each process has an authority of its own
				return reached, r, nil
			}
			reached.Detach()
			err = errors.New(err.Error()) // not ErrLost: that is for the pod's status to say
		}
		if isRefusal(err) || ctx.Err() != nil {
			return nil, nil, err
		}
		if pause(limited); limited.Err() != nil {
			return nil, nil, fmt.Errorf("the sandbox's pod %s does not answer, though the cluster says that it runs: try again, or check its node: %w", r.pod, err)
		}
	}
}

// checkRecord reads a record, and marks its sandbox as ended if the pod has, or as paused if it can go on from a save.
func (c *cluster) checkRecord(ctx context.Context, lease, id string) (*record, error) {
	for conflicts := 0; ; conflicts++ {
		r, err := c.getRecord(ctx, lease, id)
		if err != nil {
			return nil, err
		}
		if r.Ending != nil {
			return r, r.Ending
		}
		why := r.outlived()
		if why == nil && !r.paused() {
			state, err := c.getPod(ctx, r.pod)
			if err != nil {
				return nil, err
			}
			why = endingOf(state, r.Limits)
		}
		if why == nil {
			return r, nil
		}
		// The record is stale if the pod went because the sandbox was closed, reset or paused.
		if r.survivesItsPod() {
			if err = c.markPodLost(ctx, r, why); err == nil {
				continue
			}
		} else if err = c.markEnded(ctx, r, why); err == nil {
			return r, why
		}
		if !isStale(err) || conflicts >= maxConflicts {
			return nil, err
		}
	}
}

func (r *record) survivesItsPod() bool {
	return r.Kept != nil && r.outlived() == nil && (r.Kept.HasState || !r.Kept.Behind)
}

// markPodLost leaves a sandbox paused at its last save.
func (c *cluster) markPodLost(ctx context.Context, r *record, why *ending) error {
	k, lost := r.Kept, r.pod
	k.Loss, k.Behind = why, k.Behind || k.HasState && !why.Expired // its threads and commands may have gone on since
	r.setPaused()
	if err := c.storeRecord(ctx, r); err != nil {
		return err
	}
	c.log.Removal(c.removePod(ctx, lost)) // the sweep tries again
	return nil
}

func (r *record) outlived() *ending {
	if r.Limits.MaxLife > 0 && time.Since(r.created) >= r.Limits.MaxLife {
		return outlived(r.Limits)
	} else if r.paused() && time.Now().After(r.Kept.Expires) {
		return &ending{Expired: true, Message: "the sandbox expired, having been paused for as long as saved state is kept"}
	}
	return nil
}

func (b *backend) List(ctx context.Context, tenant string) ([]cellar.Info, error) {
	records, _, err := b.cluster.listRecords(ctx, fmt.Sprintf("%s=%s,!%s", labelTenant, digest(tenant), labelEnded))
	if err != nil {
		return nil, err
	}
	running, err := b.cluster.runningPods(ctx)
	if err != nil {
		return nil, err
	}
	var infos []cellar.Info
	for _, r := range records {
		if running[r.pod] {
			infos = append(infos, r.info())
		} else if r.survivesItsPod() {
			if !r.paused() { // as it will be once anyone looks
				r.setPaused()
			}
			infos = append(infos, r.info())
		}
	}
	return infos, nil
}

func (c *cluster) runningPods(ctx context.Context) (map[string]bool, error) {
	pods, err := c.pods.listMetadata(ctx, metav1.ListOptions{LabelSelector: ours, FieldSelector: "status.phase=Running"})
	if err != nil {
		return nil, err
	}
	running := map[string]bool{}
	for _, pod := range pods.Items {
		running[pod.Name] = pod.DeletionTimestamp == nil
	}
	return running, nil
}
