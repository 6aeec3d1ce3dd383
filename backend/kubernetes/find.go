package kubernetes

import (
	"cmp"
	"context"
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
	found, r, err := b.join(ctx, name, query.ID, query.Spec)
	if err != nil {
		return nil, cellar.Info{}, err
	}
	b.checkNetwork()
	return found, r.info(), nil
}

func (b *backend) join(ctx context.Context, lease, id string, own cellar.Spec) (*sandbox, *record, error) {
	reached, r, err := b.reach(ctx, lease, id, own.Functions)
	if err != nil {
		return nil, r, err
	}
	return b.newSandbox(r, own.Functions, reached), r, nil
}

// reach connects to the pod that a lease names. If the sandbox has ended, the
// error says why and the record is returned with it. Other errors may be temporary.
func (b *backend) reach(ctx context.Context, lease, id string, functions []cellar.Function) (*pod, *record, error) {
	limited, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	for {
		r, err := b.cluster.checkRecord(ctx, lease, id)
		if err != nil {
			return nil, r, err
		}
		spec := r.spec(functions)
		options, err := b.guestOptions(ctx, spec)
		if err != nil {
			return nil, nil, err
		}
		reached, err := b.cluster.attach(limited, r.pod, boot.Bootstrap{Environment: cellar.Environment{Python: r.Python}})
		if err == nil {
			if _, err = reached.Serve(spec, options); err != nil {
				reached.Detach()
				return nil, nil, err
			}
			return reached, r, nil
		}
		if isRefusal(err) || ctx.Err() != nil {
			return nil, nil, err
		}
		if pause(limited); limited.Err() != nil {
			return nil, nil, fmt.Errorf("the sandbox's pod %s does not answer, though the cluster says that it runs: try again, or check its node: %w", r.pod, err)
		}
	}
}

// checkRecord reads a record, and marks its sandbox as ended if the pod has.
func (c *cluster) checkRecord(ctx context.Context, lease, id string) (*record, error) {
	for conflicts := 0; ; conflicts++ {
		r, err := c.getRecord(ctx, lease, id)
		if err != nil {
			return nil, err
		}
		if r.Ending != nil {
			return r, r.Ending
		}
		state, err := c.getPod(ctx, r.pod)
		if err != nil {
			return nil, err
		}
		why := cmp.Or(r.outlived(), endingOf(state, r.Limits))
		if why == nil {
			return r, nil
		}
		// The record is stale if the pod went because the sandbox was closed or reset.
		if err := c.markEnded(ctx, r, why); err == nil {
			return r, why
		} else if !isStale(err) || conflicts == maxConflicts {
			return nil, err
		}
	}
}

func (r *record) outlived() *ending {
	if r.Limits.MaxLife > 0 && time.Since(r.created) >= r.Limits.MaxLife {
		return outlived(r.Limits)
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
