package guest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/cellar/cellar"
)

// pathError names the file in a guest's refusal.
func pathError(operation, path string, err error) error {
	if refused := (*refusal)(nil); errors.As(err, &refused) {
		return &fs.PathError{Op: operation, Path: path, Err: err}
	}
	return err
}

// WriteFile implements [cellar.Instance].
func (i *Instance) WriteFile(ctx context.Context, path string, content io.Reader) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	call, err := i.begin(object{"op": "write", "path": path}, "", streamBacklog)
	if err != nil {
		return err
	}
	defer call.release()
	switch err = sendAll(ctx.Done(), call, content); {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		_ = call.send(kindEnd, nil) // a failure shows in the wait
	case !errors.Is(err, errDone):
		return err
	}
	return pathError("write", path, awaitReply(ctx, call, nil))
}

// ReadFile implements [cellar.Instance].
func (i *Instance) ReadFile(ctx context.Context, path string) (io.ReadCloser, error) {
	call, err := i.begin(object{"op": "read", "path": path}, "", streamBacklog)
	if err != nil {
		return nil, err
	}
	d := &download{ctx: ctx, call: call, path: path}
	d.stopWatching = context.AfterFunc(ctx, call.release)
	if d.fill(); d.err != nil {
		_ = d.Close()
		return nil, d.err
	}
	return d, nil
}

type download struct {
	ctx          context.Context
	call         *call
	path         string
	stopWatching func() bool
	unread       []byte
	err          error
}

func (d *download) fill() {
	f, err := d.call.next(d.ctx.Done())
	switch {
	case err != nil || d.ctx.Err() != nil:
		d.err = cmp.Or(d.ctx.Err(), err)
	case f.kind == kindDone:
		d.err = cmp.Or(pathError("read", d.path, decodeReply(f.payload, nil)), io.EOF)
	case f.kind == kindData:
		d.unread = f.payload
	default:
		d.err = errors.New("the sandbox sent something other than the file")
	}
}

func (d *download) Read(p []byte) (int, error) {
	for len(d.unread) == 0 {
		if d.err != nil {
			return 0, d.err
		}
		d.fill()
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *download) Close() error {
	d.stopWatching()
	d.call.release()
	return nil
}

// ListFiles implements [cellar.Instance].
func (i *Instance) ListFiles(ctx context.Context, path string, depth int) ([]cellar.FileInfo, error) {
	var reply struct {
		Entries []struct {
			cellar.FileInfo
			Modified float64 `json:"modified"`
		}
	}
	if err := i.request(ctx, object{"op": "list", "path": path, "depth": depth}, &reply); err != nil {
		return nil, pathError("list", path, err)
	}
	const year9999 = 253402214400 // JSON has no later time, and code can set any
	entries := make([]cellar.FileInfo, len(reply.Entries))
	for n, entry := range reply.Entries {
		entries[n] = entry.FileInfo
		entries[n].Modified = time.UnixMicro(int64(min(max(entry.Modified, 0), year9999) * 1e6)).UTC()
	}
	slices.SortFunc(entries, func(a, b cellar.FileInfo) int { return cmp.Compare(a.Path, b.Path) })
	return entries, nil
}

// RemoveFile implements [cellar.Instance].
func (i *Instance) RemoveFile(ctx context.Context, path string) error {
	return pathError("remove", path, i.request(ctx, object{"op": "remove", "path": path}, nil))
}
