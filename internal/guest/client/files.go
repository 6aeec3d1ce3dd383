package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/wire"
)

// pathError names the file in a guest's refusal.
func pathError(operation, path string, err error) error {
	if refused := (*wire.Refusal)(nil); errors.As(err, &refused) {
		return &fs.PathError{Op: operation, Path: path, Err: err}
	}
	return err
}

// WriteFile implements [cellar.Instance].
func (i *Instance) WriteFile(ctx context.Context, path string, content io.Reader) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	call, err := i.conn.start(wire.Ask(wire.File{Action: wire.WriteFile, Path: path}, ""), streamBacklog, nil)
	if err != nil {
		return err
	}
	defer call.release()
	switch err = sendAll(ctx.Done(), call, content); {
	case ctx.Err() != nil:
		return ctx.Err()
	case err == nil:
		_ = call.send(wire.End, nil) // a failure shows in the wait
	case !errors.Is(err, errDone):
		return err
	}
	return pathError("write", path, awaitReply(ctx, call, nil))
}

// Peek implements [cellar.Peeker].
func (i *Instance) Peek() cellar.FileReader { return &Instance{conn: i.conn, peeking: true} }

// ReadFile implements [cellar.Instance].
func (i *Instance) ReadFile(ctx context.Context, path string) (io.ReadCloser, error) {
	call, err := i.conn.start(wire.Ask(wire.File{Action: wire.ReadFile, Path: path, Peek: i.peeking}, ""), streamBacklog, nil)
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
	case f.Kind == wire.Done:
		d.err = cmp.Or(pathError("read", d.path, wire.DecodeReply(f.Payload, nil)), io.EOF)
	case f.Kind == wire.Data:
		d.unread = f.Payload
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

func fileInfo(e wire.Entry) cellar.FileInfo {
	const year9999 = 253402214400 // JSON has no later time, and code can set any
	e.FileInfo.Modified = time.UnixMicro(int64(min(max(e.Modified, 0), year9999) * 1e6)).UTC()
	return e.FileInfo
}

// ListFiles implements [cellar.Instance].
func (i *Instance) ListFiles(ctx context.Context, path string, depth int) ([]cellar.FileInfo, error) {
	var reply wire.Listing
	if err := i.request(ctx, wire.File{Action: wire.ListFiles, Path: path, Depth: depth, Peek: i.peeking}, &reply); err != nil {
		return nil, pathError("list", path, err)
	}
	entries := make([]cellar.FileInfo, len(reply.Entries))
	for n, entry := range reply.Entries {
		entries[n] = fileInfo(entry)
	}
	slices.SortFunc(entries, func(a, b cellar.FileInfo) int { return cmp.Compare(a.Path, b.Path) })
	return entries, nil
}

// StatFile implements [cellar.Instance].
func (i *Instance) StatFile(ctx context.Context, path string) (cellar.FileInfo, error) {
	var reply wire.Entry
	if err := i.request(ctx, wire.File{Action: wire.StatFile, Path: path, Peek: i.peeking}, &reply); err != nil {
		return cellar.FileInfo{}, pathError("stat", path, err)
	}
	return fileInfo(reply), nil
}

// MakeDir implements [cellar.Instance].
func (i *Instance) MakeDir(ctx context.Context, path string) error {
	return pathError("mkdir", path, i.request(ctx, wire.File{Action: wire.MakeDir, Path: path}, nil))
}

// MoveFile implements [cellar.Instance].
func (i *Instance) MoveFile(ctx context.Context, from, to string) error {
	return pathError("move", from+" to "+to, i.request(ctx, wire.File{Action: wire.MoveFile, Path: from, To: to}, nil))
}

// RemoveFile implements [cellar.Instance].
func (i *Instance) RemoveFile(ctx context.Context, path string) error {
	return pathError("remove", path, i.request(ctx, wire.File{Action: wire.RemoveFile, Path: path}, nil))
}
