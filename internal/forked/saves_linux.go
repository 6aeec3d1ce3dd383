package forked

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/client"
)

// ReadOnlyCloner is a [Confiner] whose sandboxes can map saved pages in place of copying them.
// A plain descriptor would not do: a sandbox that runs as the file's owner could open it again for writing.
type ReadOnlyCloner interface {
	// CloneReadOnly returns a detached, read-only mount of a host folder. Only the order's Launcher and Retry are set.
	CloneReadOnly(ctx context.Context, order Order, folder string) (*os.File, error)
}

// Restore implements [cellar.Instance].
func (s *sandbox) Restore(ctx context.Context, saved cellar.Saved, parts cellar.PartReader) ([]string, error) {
	return s.withParts(ctx, saved, parts, s.Instance.Restore)
}

// Thaw implements [cellar.Instance].
func (s *sandbox) Thaw(ctx context.Context, saved cellar.Saved, parts cellar.PartReader) ([]string, error) {
	return s.withParts(ctx, saved, parts, s.Instance.Thaw)
}

func (s *sandbox) withParts(
	ctx context.Context, saved cellar.Saved, parts cellar.PartReader,
	restore func(context.Context, cellar.Saved, cellar.PartReader) ([]string, error),
) ([]string, error) {
	t := s.template
	cloned := t.cloneParts(ctx, parts)
	if cloned == nil {
		return restore(ctx, saved, parts)
	}
	defer func() { _ = cloned.tree.Close() }()
	missing, err := restore(ctx, saved, client.MappableParts{PartReader: cloned})
	if err != nil && cloned.failure != nil && ctx.Err() == nil {
		t.backend.log.Warn("saved pages cannot be shared, and are copied", "error", cloned.failure)
		return restore(ctx, saved, parts)
	}
	return missing, err
}

// cloneParts returns nil if the confiner cannot.
func (t *template) cloneParts(ctx context.Context, parts cellar.PartReader) *clonedParts {
	cloner, ok := t.confiner.(ReadOnlyCloner)
	if !ok {
		return nil
	}
	order := Order{Launcher: t.requests, Retry: func(reason string) error { return t.retryable(ctx, reason) }}
	return &clonedParts{parts: parts, clone: func(folder string) (*os.File, error) { return cloner.CloneReadOnly(ctx, order, folder) }}
}

// clonedParts opens each part again, through a read-only mount of their folder.
type clonedParts struct {
	parts   cellar.PartReader
	clone   func(folder string) (*os.File, error)
	tree    *os.File
	failure error
}

func (c *clonedParts) Open(name string) (*os.File, error) {
	checked, err := c.parts.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = checked.Close() }()
	var part *os.File
	part, c.failure = c.reopen(checked)
	return part, c.failure
}

func (c *clonedParts) reopen(checked *os.File) (*os.File, error) {
	path, err := filepath.Abs(checked.Name())
	if err == nil && c.tree == nil {
		c.tree, err = c.clone(filepath.Dir(path))
	}
	if err != nil {
		return nil, err
	}
	fd, err := unix.Openat(int(c.tree.Fd()), filepath.Base(path), unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	part := os.NewFile(uintptr(fd), path)
	want, _ := checked.Stat()
	if got, _ := part.Stat(); !os.SameFile(want, got) {
		_ = part.Close()
		return nil, &os.PathError{Op: "open", Path: path, Err: unix.ESTALE}
	}
	return part, nil
}

// WriteWithFile implements [client.FileSender].
func (c *credentialedStream) WriteWithFile(p []byte, file *os.File) error {
	n, _, err := c.WriteMsgUnix(p, Rights(file), nil)
	if err == nil && n < len(p) {
		_, err = c.Write(p[n:])
	}
	return err
}
