package bucket

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/cellar/cellar/internal/snapshots"
)

const (
	// collectTimeout bounds deleting parts. A mark that is markLife old is a dead process's, even by a clock that differs.
	collectTimeout, markLife = time.Minute, 3 * time.Minute
	// AbandonedAfter is the age at which what nothing names is a crash's remains, and no save in progress.
	AbandonedAfter = time.Hour
)

// Remove deletes the records whose names begin with prefix, and the parts that no other has.
func (t *Tenant) Remove(ctx context.Context, prefix string) error {
	records, err := t.Records(ctx, prefix)
	if err != nil {
		return err
	}
	return t.drop(ctx, records, map[string]int64{})
}

func (t *Tenant) drop(ctx context.Context, records map[string]Entry, parts map[string]int64) error {
	for name, entry := range records {
		if err := t.store.remove(ctx, t.recordKey(name)); err != nil {
			return err
		}
		maps.Copy(parts, entry.Parts)
	}
	return t.collect(ctx, parts)
}

// collect deletes those of the parts that no record names.
func (t *Tenant) collect(ctx context.Context, parts map[string]int64) (err error) {
	if len(parts) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	mark := t.prefix + "collecting/" + rand.Text()
	defer func() { err = errors.Join(err, t.store.remove(context.WithoutCancel(ctx), mark)) }()
	// A request that was given up on could leave the mark, which holds up every save.
	marking, stop := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer stop()
	if err := t.store.putBytes(marking, mark, nil); err != nil {
		return err
	}
	used, err := t.usage(ctx)
	if err != nil {
		return err
	}
	var removers errgroup.Group
	removers.SetLimit(parallel)
	for name := range parts {
		if !used.parts[name] && snapshots.IsPartName(name) {
			removers.Go(func() error {
				if err := ctx.Err(); err != nil {
					return err
				}
				return t.store.remove(context.WithoutCancel(ctx), t.partKey(name)) // it must be over before the mark goes
			})
		}
	}
	return removers.Wait()
}

// awaitCollectors returns once no process can delete parts without having seen the records that are there now.
func (t *Tenant) awaitCollectors(ctx context.Context) error {
	var first []string
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		marks, err := t.store.list(ctx, t.prefix+"collecting/", true)
		if err != nil {
			return err
		}
		var left []string
		for _, mark := range marks {
			if time.Since(mark.LastModified) < markLife && (first == nil || slices.Contains(first, mark.Key)) {
				left = append(left, mark.Key)
			}
		}
		if first = left; len(left) == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
}

// Sweep deletes the records that are unwanted, and what crashes have left.
func (t *Tenant) Sweep(ctx context.Context, now time.Time, wanted func(name string, entry Entry) bool) error {
	records, err := t.Records(ctx, "")
	if err != nil {
		return err
	}
	marks, err := t.store.list(ctx, t.prefix+"collecting/", true)
	if err != nil {
		return err
	}
	for _, mark := range marks {
		if now.Sub(mark.LastModified) > AbandonedAfter {
			_ = t.store.remove(ctx, t.prefix+"collecting/"+mark.Key) // it holds up nothing
		}
	}
	objects, err := t.store.list(ctx, t.partKey(""), true)
	if err != nil {
		return err
	}
	stray := map[string]int64{}
	for _, object := range objects {
		if now.Sub(object.LastModified) > AbandonedAfter {
			stray[object.Key] = object.Size
		}
	}
	for name, entry := range records {
		if wanted(name, entry) {
			delete(records, name)
			for part := range entry.Parts {
				delete(stray, part)
			}
		}
	}
	return t.drop(ctx, records, stray)
}
