package databricks

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

const renewCredentials = "set DATABRICKS_TOKEN, or DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET, to current ones for this workspace"

func authorizer(origin string, config Config) (func(context.Context, http.Header) error, error) {
	token := strings.TrimSpace(config.Token)
	switch {
	case token != "" && config.ClientID+config.ClientSecret != "":
		return nil, fmt.Errorf("%w: there are two kinds of Databricks credentials: keep DATABRICKS_TOKEN, or DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET", cellar.ErrInvalid)
	case token != "":
		return func(_ context.Context, header http.Header) error {
			header.Set("Authorization", "Bearer "+token)
			return nil
		}, nil
	case config.ClientID == "" || config.ClientSecret == "":
		return nil, fmt.Errorf("%w: there are no Databricks credentials: %s", cellar.ErrInvalid, renewCredentials)
	}
	issuer := origin + "/oidc"
	if config.Account != "" {
		issuer += "/accounts/" + url.PathEscape(config.Account)
	}
	principal := &servicePrincipal{turn: make(chan struct{}, 1), config: clientcredentials.Config{
		ClientID: config.ClientID, ClientSecret: config.ClientSecret,
		TokenURL: issuer + "/v1/token", Scopes: []string{"all-apis"}, AuthStyle: oauth2.AuthStyleInHeader,
	}}
	return principal.authorize, nil
}

// servicePrincipal keeps a token. The library's own cache would not heed each caller's context.
type servicePrincipal struct {
	config clientcredentials.Config
	turn   chan struct{}
	token  *oauth2.Token
}

func (p *servicePrincipal) authorize(ctx context.Context, header http.Header) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !p.token.Valid() {
		token, err := p.config.Token(context.WithValue(ctx, oauth2.HTTPClient, cloudapi.HTTP))
		if err != nil {
			return fmt.Errorf("the OAuth credentials gave no token (%s): check DATABRICKS_HOST, set DATABRICKS_ACCOUNT_ID only if that host serves several workspaces, and %s", cloudapi.CredentialsFailure(err), renewCredentials)
		}
		p.token = token
	}
	header.Set("Authorization", "Bearer "+p.token.AccessToken)
	return nil
}
