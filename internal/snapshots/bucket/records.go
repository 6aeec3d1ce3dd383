package bucket

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/cellar/cellar/internal/snapshots"
)

// Tenant is one tenant's share of a store. It has nothing in common with any other's.
type Tenant struct {
	store     *Store
	prefix    string
	transfers chan struct{}

	mu    sync.Mutex
	known map[string]Entry // what the last listing found, so that each record is fetched once
}

// Entry is a record in a listing.
type Entry struct {
	snapshots.Record
	// Damaged says that the record cannot be read.
	Damaged  bool
	Modified time.Time
	tag      string
}

func (t *Tenant) recordKey(name string) string { return t.prefix + "records/" + name }
func (t *Tenant) partKey(name string) string   { return t.prefix + "parts/" + name }

// Read returns a record whose checksum holds.
func (t *Tenant) Read(ctx context.Context, name string) (snapshots.Record, error) {
	var content bytes.Buffer
	if err := t.store.get(ctx, t.recordKey(name), &content, maxRecordSize); err != nil {
		return snapshots.Record{}, err
	}
	return snapshots.DecodeRecord(content.Bytes())
}

// Records returns those whose names begin with prefix, by name.
func (t *Tenant) Records(ctx context.Context, prefix string) (map[string]Entry, error) {
	objects, err := t.store.list(ctx, t.recordKey(prefix), true)
	if err != nil {
		return nil, err
	}
	entries, gone := make([]Entry, len(objects)), make([]bool, len(objects))
	t.mu.Lock()
	for i, object := range objects {
		entries[i] = t.known[prefix+object.Key]
	}
	t.mu.Unlock()
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(parallel)
	for i, object := range objects {
		if entries[i].tag != "" && entries[i].tag == object.ETag {
			continue
		}
		readers.Go(func() error {
			record, err := t.Read(ctx, prefix+object.Key)
			entries[i], gone[i] = Entry{record, errors.Is(err, snapshots.ErrDamaged), object.LastModified, object.ETag}, errors.Is(err, ErrNoRecord)
			if gone[i] || entries[i].Damaged {
				return nil
			}
			return err
		})
	}
	if err := readers.Wait(); err != nil {
		return nil, err
	}
	found := map[string]Entry{}
	for i, object := range objects {
		if !gone[i] {
			found[prefix+object.Key] = entries[i]
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.known, func(name string, _ Entry) bool { return strings.HasPrefix(name, prefix) })
	if t.known == nil {
		t.known = map[string]Entry{}
	}
	maps.Copy(t.known, found)
	return found, nil
}

// usage is what a tenant's records hold.
type usage struct {
	parts map[string]bool
	bytes int64
}

func (t *Tenant) usage(ctx context.Context) (*usage, error) {
	records, err := t.Records(ctx, "")
	u := &usage{parts: map[string]bool{}}
	for _, entry := range records {
		u.bytes += snapshots.EntryCost + int64(len(entry.About))
		for name, size := range entry.Parts {
			u.add(name, size)
		}
	}
	return u, err
}

// add reports whether the part is new.
func (u *usage) add(name string, size int64) bool {
	if u.parts[name] {
		return false
	}
	u.parts[name] = true
	u.bytes += size + snapshots.EntryCost
	return true
}

func (t *Tenant) write(ctx context.Context, name string, record snapshots.Record) error {
	content, err := record.Encode()
	if err != nil {
		return err
	} else if len(content) > maxRecordSize {
		return errors.New("the saved state's record is too large")
	}
	return t.store.putBytes(ctx, t.recordKey(name), content)
}

// Copy stores records whose parts are all the record from's, or none of them. If from is "" they have no parts.
// It returns ErrNoRecord if that has been deleted. A quota of 0 is none.
func (t *Tenant) Copy(ctx context.Context, from string, records map[string]snapshots.Record, quota int64) error {
	if quota > 0 {
		used, err := t.usage(ctx)
		if err != nil {
			return err
		} else if used.bytes+int64(len(records))*snapshots.EntryCost > quota {
			return snapshots.ErrQuota
		}
	}
	writers, writing := errgroup.WithContext(ctx)
	writers.SetLimit(parallel)
	for name, record := range records {
		writers.Go(func() error { return t.write(writing, name, record) })
	}
	err := writers.Wait()
	if err == nil && from != "" {
		if err = t.awaitCollectors(ctx); err == nil {
			_, err = t.store.stat(ctx, t.recordKey(from))
		}
	}
	if err != nil {
		cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
		defer cancel()
		for name := range records {
			_ = t.store.remove(cleaning, t.recordKey(name)) // it expires in any case
		}
	}
	return err
}

// Prolong gives a listed record a later expiry, unless it has changed or gone since.
func (t *Tenant) Prolong(ctx context.Context, name string, entry Entry, expires time.Time) error {
	entry.Expires = expires
	content, err := entry.Encode()
	if err != nil {
		return err
	}
	var options minio.PutObjectOptions
	options.SetMatchETag(entry.tag)
	return t.store.put(ctx, t.recordKey(name), bytes.NewReader(content), int64(len(content)), options)
}
