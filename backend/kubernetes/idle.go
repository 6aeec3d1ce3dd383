package kubernetes

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/snapshots/bucket"
)

// podTTL is the TTL that the pod's supervisor keeps.
func podTTL(ttl time.Duration, kept bool) time.Duration {
	if !kept {
		return ttl
	}
	return max(ttl, ttl+pauseGrace) // the sum may overflow
}

func (r *record) podTTL() time.Duration { return podTTL(r.Limits.TTL, r.Kept != nil) }

func isIdle(r *record) bool { return time.Since(r.used) >= r.Limits.TTL }

// isUnsaved reports whether the replica that changed a sandbox has died before saving it.
func isUnsaved(r *record) bool { return r.Kept.Behind && time.Since(r.used) > maxSaveRest }

// lookAfter pauses a sandbox whose TTL runs out before the next sweep, and saves one that nobody
// else will. Every replica does it, and the first to claim the save is the one that makes it.
func (b *backend) lookAfter(lease, id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cluster.bucket == nil || b.life.Err() != nil || b.lookedAfter[id] {
		return
	}
	b.lookedAfter[id] = true
	b.background.Go(func() {
		if err := b.pauseWhenIdle(lease, id); err != nil && b.life.Err() == nil && !errors.Is(err, errNoNeed) && !isGone(err) {
			b.cluster.log.Warn("cannot save an idle sandbox, so it keeps its pod", "sandbox", id, "error", err)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.lookedAfter, id)
	})
}

func (b *backend) pauseWhenIdle(lease, id string) error {
	ctx, cancel := context.WithTimeout(b.life, savingTimeout)
	defer cancel()
	for {
		r, err := b.cluster.checkRecord(ctx, lease, id)
		if err != nil || r.paused() {
			return err
		}
		if isIdle(r) || isUnsaved(r) {
			s, _, err := b.join(ctx, lease, id, cellar.Request{})
			if err != nil {
				return err
			}
			defer s.letGo()
			if isIdle(r) {
				return s.save(ctx, true, isIdle)
			}
			return s.save(ctx, false, isUnsaved)
		}
		left := time.Until(r.used.Add(r.Limits.TTL))
		if left > sweepInterval {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(left):
		}
	}
}

func isGone(err error) bool {
	return errors.Is(err, cellar.ErrNotFound) || errors.Is(err, cellar.ErrExpired) || errors.Is(err, cellar.ErrLost) || errors.Is(err, cellar.ErrClosed)
}

// sweepBucket deletes snapshots that have expired, and saves that no lease names.
func (c *cluster) sweepBucket(ctx context.Context, now time.Time) error {
	records, newer, err := c.listRecords(ctx, labelID)
	if err != nil {
		return err
	}
	byID, later := map[string]*record{}, map[string]bool{}
	for _, r := range records {
		byID[r.ID] = r
	}
	for _, lease := range newer {
		later[lease.Labels[labelID]] = true
	}
	wanted := func(name string, entry bucket.Entry) bool {
		rest, isSave := strings.CutPrefix(name, sandboxRecords)
		id, _, _ := strings.Cut(rest, "/")
		young := now.Sub(entry.Modified) < bucket.AbandonedAfter // its lease may be newer than our reading
		switch r := byID[id]; {
		case isSave && r != nil && r.Kept != nil:
			return r.Ending == nil && (young || r.Kept.Save == name)
		case isSave && (young || later[id]), entry.Damaged && young:
			return true
		}
		return now.Before(entry.Expires) // a save's lease may be in another namespace
	}
	tenants, err := c.bucket.Tenants(ctx)
	for _, tenant := range tenants {
		err = errors.Join(err, tenant.Sweep(ctx, now, wanted))
	}
	return err
}
