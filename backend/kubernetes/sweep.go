package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	sweepInterval = time.Minute
	// endingLife is how long a sandbox's next user is still told why it ended.
	endingLife = 24 * time.Hour
	// overdueMargin covers a use that was not yet recorded, and clocks that differ.
	overdueMargin = 5 * time.Minute
)

func (b *backend) keepSweeping() {
	for {
		if err := b.cluster.sweep(b.life, time.Now()); err != nil && b.life.Err() == nil {
			b.cluster.log.Warn("cannot clear away ended sandboxes", "error", err)
		}
		select {
		case <-b.life.Done():
			return
		case <-time.After(sweepInterval):
		}
	}
}

// sweep removes what ended sandboxes and dead processes have left. Every
// process does it, so each step is safe to take twice, and on stale readings.
func (c *cluster) sweep(ctx context.Context, now time.Time) error {
	// Pods are read before leases: one that is labelled here had its lease by then.
	pods, err := c.pods.listMetadata(ctx, metav1.ListOptions{LabelSelector: ours})
	if err != nil {
		return err
	}
	records, newer, err := c.listRecords(ctx, "!"+labelEnded)
	if err != nil {
		return err
	}
	running, err := c.runningPods(ctx)
	if err != nil {
		return err
	}
	var failures []error
	held := map[string]bool{}
	for _, lease := range newer { // their own release sweeps them
		held[*cmp.Or(lease.Spec.HolderIdentity, new(""))] = true
	}
	for _, r := range records {
		held[r.pod] = true
		if !running[r.pod] {
			_, _ = c.checkRecord(ctx, r.leaseName(), r.ID)
		} else if now.Sub(r.used)-overdueMargin > r.Limits.TTL { // its code has kept the supervisor from ending it
			_ = c.markEnded(ctx, r, idleFor(r.Limits))
		}
	}
	for _, pod := range pods.Items {
		abandoned := !running[pod.Name] && now.Sub(pod.CreationTimestamp.Time) > maxStartTimeout
		if !held[pod.Name] && (pod.Labels[labelID] != "" || abandoned) {
			failures = append(failures, c.removePod(ctx, pod.Name))
		}
	}
	old, err := c.leases.listMetadata(ctx, metav1.ListOptions{LabelSelector: fmt.Sprintf("%s,%s<%d", ours, labelEnded, now.Add(-endingLife).Unix())})
	if err != nil {
		return err
	}
	for _, lease := range old.Items {
		failures = append(failures, c.removeRecord(ctx, lease.ObjectMeta))
	}
	return cmp.Or(failures...)
}
