package gemini

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"regexp"
	"slices"
	"strings"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
)

const signIn = "set GOOGLE_APPLICATION_CREDENTIALS to the path of a key file, or run `gcloud auth application-default login`"

// findCredentials returns the given credentials or else the default ones, with errors that quote none.
func findCredentials(found *auth.Credentials) (_ *auth.Credentials, err error) {
	if found == nil {
		found, err = credentials.DetectDefault(&credentials.DetectOptions{Scopes: []string{"https://www.googleapis.com/auth/cloud-platform"}})
	}
	if file, ok := errors.AsType[*fs.PathError](err); ok { // whose "path" may be the key file's content
		err = fmt.Errorf("their file cannot be read: %w", file.Err)
	}
	if err != nil {
		return nil, fmt.Errorf("vertex: there are no usable Google credentials: %w; %s", err, signIn)
	}
	discreet := *found
	discreet.TokenProvider = discreetTokens{found.TokenProvider}
	return &discreet, nil
}

// discreetTokens passes on only known words of a failure: a token server may quote the secret that it was sent.
type discreetTokens struct{ auth.TokenProvider }

const knownWords = `invalid_(grant|client|scope|request|rapt)|(unauthorized|disabled|deleted)_client|access_denied|PERMISSION_DENIED|` +
	`expired or revoked|failed to parse private key|private key should be a PEM|(status code|cannot fetch token:) \d{3}\b`

func (d discreetTokens) Token(ctx context.Context) (*auth.Token, error) {
	token, err := d.TokenProvider.Token(ctx)
	if err == nil {
		return token, nil
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	causes := slices.Compact(regexp.MustCompile(knownWords).FindAllString(err.Error(), 4))
	if network, ok := errors.AsType[*net.OpError](err); ok {
		causes = append(causes, network.Error())
	}
	return nil, errors.New(strings.Join(append([]string{"the Google credentials gave no token"}, causes...), ", ") + ": " + signIn)
}
