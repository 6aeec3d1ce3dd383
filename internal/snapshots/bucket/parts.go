package bucket

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/errgroup"

	"github.com/cellar/cellar/internal/snapshots"
)

// ErrPartGone means that a save relied on a part that is not there. The guest writes the save after a failed one whole.
var ErrPartGone = errors.New("a part that the save builds on has been deleted")

// transfer is one save or restore. Its methods are called one at a time.
type transfer struct {
	ctx    context.Context
	tenant *Tenant
	file   string // holds the latest part
	// Failure is the store's own first error, which a guest may only pass on as text.
	Failure error
}

func (t *Tenant) begin(ctx context.Context) (transfer, error) {
	select {
	case t.transfers <- struct{}{}:
	case <-ctx.Done():
		return transfer{}, ctx.Err()
	}
	select {
	case t.store.transfers <- struct{}{}:
		return transfer{ctx: ctx, tenant: t}, nil
	case <-ctx.Done():
		<-t.transfers
		return transfer{}, ctx.Err()
	}
}

func (t *transfer) end() {
	_ = os.Remove(t.file)
	<-t.tenant.store.transfers
	<-t.tenant.transfers
}

func (t *transfer) nextFile() (*os.File, error) {
	_ = os.Remove(t.file)
	file, err := os.CreateTemp("", "cellar-part-")
	if err != nil {
		return nil, t.fail(fmt.Errorf("cannot hold a part of the saved state in a temporary file: %s", err.Error()))
	}
	t.file = file.Name()
	_ = os.Remove(t.file) // so that a crash leaves nothing, where the system allows it
	return file, nil
}

func (t *transfer) fail(err error) error {
	t.Failure = cmp.Or(t.Failure, err)
	return err
}

// Reader gives a guest the parts of one record, and no others.
type Reader struct {
	transfer
	parts map[string]int64
}

// NewReader begins a restore, which Close ends.
func (t *Tenant) NewReader(ctx context.Context, record snapshots.Record) (*Reader, error) {
	transfer, err := t.begin(ctx)
	return &Reader{transfer, record.Parts}, err
}

// Close ends the restore.
func (r *Reader) Close() { r.end() }

// Open implements [cellar.PartReader].
func (r *Reader) Open(name string) (*os.File, error) {
	file, err := r.nextFile()
	if err != nil {
		return nil, err
	} else if err := r.fetch(name, file); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Read returns a part.
func (r *Reader) Read(name string) ([]byte, error) {
	var content bytes.Buffer
	err := r.fetch(name, &content)
	return content.Bytes(), err
}

func (r *Reader) fetch(name string, to io.Writer) error {
	hash, err := sha256.New(), ErrNoRecord
	if _, has := r.parts[name]; has && snapshots.IsPartName(name) {
		err = r.tenant.store.get(r.ctx, r.tenant.partKey(name), io.MultiWriter(to, hash), snapshots.MaxPartSize+1)
	}
	if errors.Is(err, ErrNoRecord) {
		err = fmt.Errorf("%w: part %.12s is missing", snapshots.ErrDamaged, name)
	} else if err == nil && hex.EncodeToString(hash.Sum(nil)) != name {
		err = fmt.Errorf("%w: part %.12s fails its checksum", snapshots.ErrDamaged, name)
	}
	return r.fail(err)
}

// Writer gathers the parts of a save.
type Writer struct {
	transfer
	previous, parts, added map[string]int64
	used                   *usage
	quota, sent            int64
	grew, stored           bool
}

// NewWriter begins a save, which Close ends. It may keep the parts of the previous
// record and no others, so that a sandbox cannot get another's by knowing its checksum.
func (t *Tenant) NewWriter(ctx context.Context, previous snapshots.Record, quota int64) (*Writer, error) {
	used, err := t.usage(ctx)
	if err != nil {
		return nil, err
	}
	transfer, err := t.begin(ctx)
	return &Writer{transfer: transfer, previous: previous.Parts, parts: map[string]int64{}, added: map[string]int64{}, used: used, quota: quota}, err
}

// Size is that of the parts that have been added, each as often as it was.
func (w *Writer) Size() int64 { return w.sent }

// Add implements [cellar.PartWriter]. It also sends a part that the tenant has, which mends a damaged one.
func (w *Writer) Add(content io.Reader) (string, error) {
	if len(w.parts) >= snapshots.MaxParts {
		return "", w.fail(fmt.Errorf("the save has over %d parts", snapshots.MaxParts))
	}
	file, err := w.nextFile()
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, hash), io.LimitReader(content, snapshots.MaxPartSize+1))
	if err != nil {
		return "", err
	} else if size > snapshots.MaxPartSize {
		return "", fmt.Errorf("a part is over the limit of %d bytes", snapshots.MaxPartSize)
	}
	name := hex.EncodeToString(hash.Sum(nil))
	if w.used.add(name, size) {
		if w.grew = true; w.used.bytes > w.quota {
			return "", w.fail(snapshots.ErrQuota)
		}
	}
	w.parts[name], w.added[name] = size, size
	w.sent += size
	return name, w.fail(w.tenant.store.put(w.ctx, w.tenant.partKey(name), io.NewSectionReader(file, 0, size), size, minio.PutObjectOptions{}))
}

// Keep implements [cellar.PartWriter].
func (w *Writer) Keep(name string) error {
	if _, has := w.parts[name]; has {
		return nil
	}
	size, has := w.previous[name]
	if !has {
		return w.fail(ErrPartGone)
	}
	w.parts[name] = size
	return nil
}

// Store writes the record with the save's parts, and returns it once nothing can delete those.
func (w *Writer) Store(name string, record snapshots.Record) (_ snapshots.Record, err error) {
	t := w.tenant
	defer func() {
		if w.stored = err == nil; !w.stored {
			_ = t.store.remove(context.WithoutCancel(w.ctx), t.recordKey(name)) // the sweep tries again
		}
	}()
	record.Parts = w.parts
	if err := t.write(w.ctx, name, record); err != nil {
		return record, err
	} else if err := t.awaitCollectors(w.ctx); err != nil {
		return record, err
	}
	if w.grew { // other saves may have used the same room
		if used, err := t.usage(w.ctx); err != nil || used.bytes > w.quota {
			return record, cmp.Or(err, snapshots.ErrQuota)
		}
	}
	checkers, ctx := errgroup.WithContext(w.ctx)
	checkers.SetLimit(parallel)
	for part, size := range w.parts {
		checkers.Go(func() error {
			info, err := t.store.stat(ctx, t.partKey(part))
			if errors.Is(err, ErrNoRecord) || err == nil && info.Size != size {
				return ErrPartGone
			}
			return err
		})
	}
	return record, checkers.Wait()
}

// Close ends the save, and deletes its parts unless it was stored.
func (w *Writer) Close() {
	if w.end(); !w.stored {
		_ = w.tenant.collect(context.WithoutCancel(w.ctx), w.added) // the sweep tries again
	}
}
