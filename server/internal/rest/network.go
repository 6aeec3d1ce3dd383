package rest

import (
	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func (x *exchange) network(asked api.Network) (cellar.Network, error) {
	return x.Tenant.Narrow(cellar.Network{Allow: asked.Allow, AllowPrivate: asked.AllowPrivate, PackageIndex: asked.PackageIndex, NPM: asked.NPM})
}

func setNetwork(x *exchange, sandbox *cellar.Sandbox, request api.Network) (nothing, error) {
	network, err := x.network(request)
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, sandbox.SetNetwork(x.Ctx, network)
}

func setSecrets(x *exchange, sandbox *cellar.Sandbox, request api.SecretsRequest) (nothing, error) {
	if request.Secrets == nil {
		return nothing{}, api.Invalid.Errorf(`the request has no secrets: give "secrets", or [] for none`)
	}
	return nothing{}, sandbox.SetSecrets(x.Ctx, api.LibrarySecrets(request.Secrets))
}
