package server

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/bytesize"
	"github.com/cellar/cellar/server/internal/attachment"
)

func listFiles(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.FileList, error) {
	depth, err := x.count("depth", 1)
	if err != nil {
		return api.FileList{}, err
	}
	files, err := sandbox.ListFiles(x.ctx, cmp.Or(x.query("path"), "."), depth)
	return api.FileList{Files: orEmpty(files)}, err
}

func statFile(x *exchange, sandbox *cellar.Sandbox, _ nothing) (cellar.FileInfo, error) {
	return sandbox.StatFile(x.ctx, x.query("path"))
}

func makeDir(x *exchange, sandbox *cellar.Sandbox, request api.MakeDirRequest) (nothing, error) {
	if request.Path == "" {
		return nothing{}, missing("path", "out/charts")
	}
	return nothing{}, sandbox.MakeDir(x.ctx, request.Path)
}

func moveFile(x *exchange, sandbox *cellar.Sandbox, request api.MoveRequest) (nothing, error) {
	if request.From == "" || request.To == "" {
		return nothing{}, api.Invalid.Errorf(`the body lacks a path: send it like {"from": "a.csv", "to": "out/a.csv"}`)
	}
	return nothing{}, sandbox.MoveFile(x.ctx, request.From, request.To)
}

func removeFile(x *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
	return nothing{}, sandbox.RemoveFile(x.ctx, x.request.PathValue("path"))
}

func writeFile(x *exchange) error {
	sandbox, err := x.sandbox()
	if err != nil {
		return err
	}
	limit := sandbox.Info().Limits.Disk
	tooLarge := api.TooLarge.Errorf("the file is over the sandbox's disk limit of %s: send a smaller one", bytesize.Format(limit))
	if x.request.ContentLength > limit {
		return tooLarge
	}
	upload := &upload{body: &x.body, room: limit, tooLarge: tooLarge}
	err = sandbox.WriteFile(x.ctx, x.request.PathValue("path"), upload)
	if failure := upload.finish(); err != nil {
		return cmp.Or(failure, err) // the body's own error says more than its echo from a back end
	}
	x.writer.WriteHeader(http.StatusNoContent)
	return nil
}

func readFile(x *exchange) error {
	sandbox, err := x.sandbox()
	if err != nil {
		return err
	}
	name := x.request.PathValue("path")
	file, err := sandbox.ReadFile(x.ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return attachment.Send(&x.writer, x.request, name, file)
}

// upload is a request body of bounded size, lent to a back end.
type upload struct {
	body     *pacedBody
	room     int64
	tooLarge error

	mu      sync.Mutex // a back end may still be reading when it gives up
	failure error
	done    bool
}

func (u *upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.done {
		return 0, io.ErrClosedPipe
	}
	n, err := u.body.Read(p)
	if u.room -= int64(n); u.room < 0 {
		n, err = 0, u.tooLarge
	}
	if err != nil && !errors.Is(err, io.EOF) {
		u.failure = err
	}
	return n, err
}

// finish takes the body back, and returns why reading it failed, if it did.
func (u *upload) finish() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.done = true
	return u.failure
}
