package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/cellar/cellar/internal/snapshots"
)

const (
	sweepInterval = time.Minute
	// endingLife is how long a sandbox's next user is still told why it ended.
	endingLife = 24 * time.Hour
	// overdueMargin covers a use that was not yet recorded, and clocks that differ.
	overdueMargin = 5 * time.Minute
)

func (b *backend) keepSweeping() {
	for bucketSwept := time.Now().Add(sweepInterval - snapshots.SweepInterval); ; { // a brief command leaves that to others
		err := b.cluster.sweep(b.life, time.Now())
		if b.cluster.bucket != nil && time.Since(bucketSwept) >= snapshots.SweepInterval {
			bucketSwept, err = time.Now(), errors.Join(err, b.cluster.sweepBucket(b.life, time.Now()))
		}
		if err != nil && b.life.Err() == nil {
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
		switch {
		case r.paused() && r.outlived() == nil:
		case !running[r.pod] || r.outlived() != nil:
			_, _ = c.checkRecord(ctx, r.leaseName(), r.ID)
		case r.Kept != nil:
			if c.lookAfter != nil && (now.Sub(r.used)+sweepInterval > r.Limits.TTL || isUnsaved(r)) {
				c.lookAfter(r.leaseName(), r.ID)
			}
		case now.Sub(r.used)-overdueMargin > r.Limits.TTL: // its code has kept the supervisor from ending it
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
