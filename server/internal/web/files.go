package web

import (
	"cmp"
	"errors"
	"io"
	"mime"
	"net/http"
	"path"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// SendAttachment answers with a guest's bytes, in a way that no browser runs as a page or a script of this origin.
func (x *Exchange) SendAttachment(name string, content io.Reader) error {
	header := x.Writer.Header()
	header.Set("Content-Type", "application/octet-stream")
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": path.Base(name)}))
	header.Set("Content-Security-Policy", "default-src 'none'; sandbox")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	if x.Request.Method == http.MethodHead {
		return nil
	}
	_, err := io.Copy(x.Writer, content)
	return err
}

// Download answers with one of a sandbox's files.
func (x *Exchange) Download(files cellar.FileReader, name string) error {
	file, err := files.ReadFile(x.Ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return x.SendAttachment(name, file)
}

// Upload is [cellar.Sandbox.WriteFile], after which content is no longer read.
func (x *Exchange) Upload(sandbox *cellar.Sandbox, name string, content io.Reader) error {
	return lend(content, func(content io.Reader) error { return sandbox.WriteFile(x.Ctx, name, content) })
}

// UploadArchive is [cellar.Sandbox.WriteArchive], after which content is no longer read.
func (x *Exchange) UploadArchive(sandbox *cellar.Sandbox, folder string, content io.Reader) error {
	return lend(content, func(content io.Reader) error { return sandbox.WriteArchive(x.Ctx, folder, content) })
}

func lend(content io.Reader, write func(io.Reader) error) error {
	reader := &revocable{content: content}
	err := write(reader)
	if failure := reader.revoke(); err != nil {
		return cmp.Or(failure, err) // the body's own error says more than its echo from a back end
	}
	return nil
}

// Malformed returns the problem for a body that could not be read.
func Malformed(err error) error {
	if problem, ok := errors.AsType[*api.Problem](err); ok {
		return problem
	}
	return api.Invalid.Errorf("the upload is malformed or cut short (%.200v): send it again", err)
}

// Bounded is a reader that fails with Err beyond its Room.
type Bounded struct {
	io.Reader
	Room int64
	Err  error
}

func (b *Bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.Room -= int64(n); b.Room < 0 {
		return 0, b.Err
	}
	return n, err
}

// revocable is a reader that can be taken away. A back end that has given up may
// still be reading, and net/http forbids that once the handler has returned.
type revocable struct {
	mu      sync.Mutex
	content io.Reader
	failure error
}

func (r *revocable) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.content == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := r.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = Malformed(err) // so that nobody takes io.ErrUnexpectedEOF for a short last read
		r.failure = err
	}
	return n, err
}

// revoke ends the reading, and returns why reading it failed, if it did.
func (r *revocable) revoke() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.content = nil
	return r.failure
}
