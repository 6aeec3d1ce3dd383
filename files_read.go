package cellar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"
	"unicode/utf8"
)

// fileReader reads a sandbox's files. Unless it peeks, that counts as use.
type fileReader struct {
	sandbox *Sandbox
	peek    bool
}

// begin starts a call that lasts until done, or its time limit, and returns the clean path.
func (r fileReader) begin(ctx context.Context, name string, limit time.Duration) (_ context.Context, files FileReader, clean string, done func(), err error) {
	if clean, err = r.sandbox.cleanPath(name); err != nil {
		return nil, nil, "", nil, err
	}
	how := uses | reads
	if r.peek {
		how = reads
	}
	instance, leave, err := r.sandbox.begin(ctx, how)
	if err != nil {
		return nil, nil, "", nil, err
	}
	files = instance
	if peeker, ok := instance.(Peeker); ok && r.peek {
		files = peeker.Peek()
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	stop := context.AfterFunc(ctx, leave) // so that a reader that is never closed cannot keep the sandbox forever
	return ctx, files, clean, func() {
		if stop() {
			leave()
		}
		cancel()
	}, nil
}

func (r fileReader) ReadFile(ctx context.Context, name string) (io.ReadCloser, error) {
	ctx, files, name, done, err := r.begin(ctx, name, transferTimeout)
	if err != nil {
		return nil, err
	}
	reader, err := files.ReadFile(ctx, name)
	if err == nil {
		return &download{reader, done}, nil
	}
	done()
	if errors.Is(err, fs.ErrNotExist) && strings.ContainsRune(name, utf8.RuneError) {
		return nil, fmt.Errorf("%w: if its name is not UTF-8, rename it in a cell", err)
	}
	return nil, r.sandbox.explain(err)
}

type download struct {
	io.ReadCloser
	done func()
}

func (d *download) Close() error {
	defer d.done()
	return d.ReadCloser.Close()
}

func (r fileReader) ListFiles(ctx context.Context, folder string, depth int) ([]FileInfo, error) {
	if depth <= 0 || depth > maxListDepth {
		depth = maxListDepth
	}
	ctx, files, folder, done, err := r.begin(ctx, folder, controlTimeout)
	if err != nil {
		return nil, err
	}
	listed, err := r.sandbox.manager.account.awaitListing(ctx)
	if err != nil {
		done()
		return nil, err
	}
	entries, err := files.ListFiles(ctx, folder, depth)
	listed()
	done()
	return entries, r.sandbox.explain(err)
}

func (r fileReader) StatFile(ctx context.Context, name string) (FileInfo, error) {
	ctx, files, name, done, err := r.begin(ctx, name, controlTimeout)
	if err != nil {
		return FileInfo{}, err
	}
	info, err := files.StatFile(ctx, name)
	done()
	return info, r.sandbox.explain(err)
}
