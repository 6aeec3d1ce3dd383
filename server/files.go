package server

import (
	"cmp"
	"net/http"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/server/internal/attachment"
	"github.com/cellar/cellar/server/internal/upload"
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
	if strings.HasPrefix(strings.ToLower(x.request.Header.Get("Content-Type")), "multipart/form-data") {
		return api.Invalid.Errorf("the body is a form, whose wrapping would end up in the file: send the bytes alone, as curl -T does")
	}
	limit := sandbox.Info().Limits.Disk
	tooLarge := api.TooLarge.Errorf("the file is over the sandbox's disk limit of %s: send a smaller one", bytesize.Format(limit))
	if x.request.ContentLength > limit {
		return tooLarge
	}
	if err := upload.Write(x.ctx, sandbox, x.request.PathValue("path"), &upload.Bounded{Reader: &x.body, Room: limit, Err: tooLarge}); err != nil {
		return err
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
