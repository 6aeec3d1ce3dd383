package rest

import (
	"cmp"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/server/internal/web"
)

func (x *exchange) reader(sandbox *cellar.Sandbox) cellar.FileReader {
	if x.Request.Header.Get(api.PeekHeader) == "true" {
		return sandbox.Peek()
	}
	return sandbox
}

func listFiles(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.FileList, error) {
	depth, err := x.Count("depth", 1)
	if err != nil {
		return api.FileList{}, err
	}
	files, err := x.reader(sandbox).ListFiles(x.Ctx, cmp.Or(x.Query("path"), "."), depth)
	return api.FileList{Files: orEmpty(files)}, err
}

func statFile(x *exchange, sandbox *cellar.Sandbox, _ nothing) (cellar.FileInfo, error) {
	return x.reader(sandbox).StatFile(x.Ctx, x.Query("path"))
}

func makeDir(x *exchange, sandbox *cellar.Sandbox, request api.MakeDirRequest) (nothing, error) {
	if request.Path == "" {
		return nothing{}, missing("path", "out/charts")
	}
	return nothing{}, sandbox.MakeDir(x.Ctx, request.Path)
}

func moveFile(x *exchange, sandbox *cellar.Sandbox, request api.MoveRequest) (nothing, error) {
	if request.From == "" || request.To == "" {
		return nothing{}, api.Invalid.Errorf(`the body lacks a path: send it like {"from": "a.csv", "to": "out/a.csv"}`)
	}
	return nothing{}, sandbox.MoveFile(x.Ctx, request.From, request.To)
}

func removeFile(x *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
	return nothing{}, sandbox.RemoveFile(x.Ctx, x.Request.PathValue("path"))
}

func writeFile(x *exchange) error {
	sandbox, err := x.Sandbox()
	if err != nil {
		return err
	}
	if strings.HasPrefix(strings.ToLower(x.Request.Header.Get("Content-Type")), "multipart/form-data") {
		return api.Invalid.Errorf("the body is a form, whose wrapping would end up in the file: send the bytes alone, as curl -T does")
	}
	limit := sandbox.Info().Limits.Disk
	tooLarge := api.TooLarge.Errorf("the file is over the sandbox's disk limit of %s: send a smaller one", bytesize.Format(limit))
	if x.Request.ContentLength > limit {
		return tooLarge
	}
	if err := x.Upload(sandbox, x.Request.PathValue("path"), &web.Bounded{Reader: x.Body, Room: limit, Err: tooLarge}); err != nil {
		return err
	}
	return x.NoContent()
}

func readFile(x *exchange) error {
	sandbox, err := x.Sandbox()
	if err != nil {
		return err
	}
	return x.Download(x.reader(sandbox), x.Request.PathValue("path"))
}
