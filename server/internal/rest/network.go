package rest

import (
	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func setSecrets(x *exchange, sandbox *cellar.Sandbox, request api.SecretsRequest) (nothing, error) {
	return nothing{}, sandbox.SetSecrets(x.Ctx, api.LibrarySecrets(request.Secrets))
}
