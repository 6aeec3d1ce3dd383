package rest

import (
	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/preview"
)

func describePreview(base preview.Base, sandbox *cellar.Sandbox, p cellar.Preview) api.Preview {
	return api.Preview{ID: p.ID, URL: base.Link(sandbox, p), Port: p.Port, Command: p.Command, Expires: p.Expires}
}

func createPreview(x *exchange, sandbox *cellar.Sandbox, request api.PreviewRequest) (api.Preview, error) {
	base, err := x.Site.PreviewBase(x.Request)
	if err != nil {
		return api.Preview{}, err
	}
	made, err := sandbox.CreatePreview(x.Ctx, request.Port, request.Command, api.Duration(request.TTLSeconds))
	return describePreview(preview.Base(base), sandbox, made), err
}

func listPreviews(x *exchange, sandbox *cellar.Sandbox, _ nothing) (api.PreviewList, error) {
	list := api.PreviewList{Previews: []api.Preview{}}
	previews, err := sandbox.Previews(x.Ctx)
	for _, p := range previews {
		base, err := x.Site.PreviewBase(x.Request)
		if err != nil {
			return list, err
		}
		list.Previews = append(list.Previews, describePreview(preview.Base(base), sandbox, p))
	}
	return list, err
}

func revokePreview(x *exchange, sandbox *cellar.Sandbox, _ nothing) (nothing, error) {
	return nothing{}, sandbox.RevokePreview(x.Ctx, x.Request.PathValue("preview"))
}
