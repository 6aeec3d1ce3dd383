package gemini

import (
	"context"
	"fmt"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"

	"github.com/cellar/cellar/internal/hosted/cloudapi"
)

const signIn = "set GOOGLE_APPLICATION_CREDENTIALS to the path of a key file, or run `gcloud auth application-default login`"

// findCredentials returns the given credentials or else the default ones, with errors that quote none.
func findCredentials(found *auth.Credentials) (_ *auth.Credentials, err error) {
	if found == nil {
		found, err = credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}})
	}
	if err != nil {
		return nil, fmt.Errorf("vertex: there are no usable Google credentials (%s): %s", cloudapi.CredentialsFailure(err), signIn)
	}
	discreet := *found
	discreet.TokenProvider = discreetTokens{found.TokenProvider}
	return &discreet, nil
}

type discreetTokens struct{ auth.TokenProvider }

func (d discreetTokens) Token(ctx context.Context) (*auth.Token, error) {
	token, err := d.TokenProvider.Token(ctx)
	if err == nil {
		return token, nil
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, fmt.Errorf("the Google credentials gave no token (%s): %s", cloudapi.CredentialsFailure(err), signIn)
}
