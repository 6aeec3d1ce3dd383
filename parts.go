package cellar

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/cellar/cellar/internal/snapshots"
)

// partWriter holds a save to a size, and keeps the store's own error, which a back end may only pass on as text.
type partWriter struct {
	captured func()
	limit    int64

	mu      sync.Mutex
	writer  *snapshots.Writer
	size    int64
	failure error
}

func (w *partWriter) Add(content io.Reader) (name string, err error) {
	w.captured()
	w.mu.Lock()
	defer w.mu.Unlock()
	if name, err = w.writer.Add(content); errors.Is(storeError(err), ErrDiskFull) {
		w.failure = err
	}
	w.count(w.writer.Parts[name])
	return name, cmp.Or(w.failure, err)
}

// Share is [snapshots.Writer.Share], for the back ends whose sandboxes are forks of a template.
func (w *partWriter) Share(name string) bool {
	w.captured()
	w.mu.Lock()
	defer w.mu.Unlock()
	shared := w.writer.Share(name)
	w.count(w.writer.Parts[name])
	return shared
}

func (w *partWriter) count(size int64) {
	if w.size += size; w.size > w.limit {
		w.failure = errorf(ErrTooLarge, "%s", snapshots.TooLarge(w.limit))
	}
}

func (w *partWriter) Keep(name string) error {
	w.captured()
	w.mu.Lock()
	defer w.mu.Unlock()
	err := w.writer.Keep(name)
	w.count(w.writer.Parts[name] / 4) // a guest keeps a part until three quarters of it are outdated
	return cmp.Or(w.failure, err)
}

// noParts makes a save fail.
type noParts struct{}

func (noParts) Add(io.Reader) (string, error) { return "", errors.ErrUnsupported }
func (noParts) Keep(string) error             { return errors.ErrUnsupported }

// partReader keeps the store's own error too.
type partReader struct {
	folder *snapshots.Folder

	mu      sync.Mutex
	damaged error
}

func (r *partReader) Open(name string) (*os.File, error) {
	file, err := r.folder.Open(name)
	if errors.Is(err, snapshots.ErrDamaged) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.damaged = storeError(err)
	}
	return file, err
}

func (r *partReader) damage() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.damaged
}
