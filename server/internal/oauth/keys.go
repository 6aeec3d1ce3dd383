package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/cellar/cellar/internal/api"
)

const (
	// keysFresh is how long a key that the issuer has withdrawn may still be honoured, and keysUsable how long if the issuer is down.
	keysFresh, keysUsable = 10 * time.Minute, 24 * time.Hour
	// fetchGap keeps strangers' tokens from causing a flood of requests to the issuer.
	fetchGap     = 10 * time.Second
	fetchTimeout = 10 * time.Second
	maxDocument  = 1 << 20
)

var errNoKeys = api.Internal.Errorf("the OAuth issuer's keys cannot be fetched: try again later; the server's log has the cause")

// keySet holds the issuer's public keys.
type keySet struct {
	issuer string
	logger *slog.Logger
	client *http.Client

	mu             sync.Mutex
	keys           []jose.JSONWebKey
	fetched, tried time.Time
	failing        bool
	fetching       chan struct{} // closed when the latest try has ended
}

func newKeySet(issuer string, logger *slog.Logger) *keySet {
	return &keySet{issuer: issuer, logger: logger, client: &http.Client{CheckRedirect: func(next *http.Request, _ []*http.Request) error {
		_, err := secureURL(next.URL.String())
		return err
	}}}
}

// find returns the keys with an id, or all for a token that names none. While the issuer is down, a token whose key is at hand does not wait for it.
func (s *keySet) find(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	s.mu.Lock()
	keys, _ := s.matching(id)
	if (len(keys) == 0 || time.Since(s.fetched) > keysFresh) && time.Since(s.tried) > fetchGap {
		s.tried, s.fetching = time.Now(), make(chan struct{})
		go s.refresh(s.fetching)
	}
	fetching, stale := s.fetching, time.Since(s.fetched) > keysFresh && !s.failing
	s.mu.Unlock()
	if len(keys) > 0 && !stale {
		return keys, nil
	}
	select {
	case <-fetching:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.matching(id)
}

// matching needs mu.
func (s *keySet) matching(id string) ([]jose.JSONWebKey, error) {
	if time.Since(s.fetched) > keysUsable {
		return nil, errNoKeys
	}
	return slices.DeleteFunc(slices.Clone(s.keys), func(key jose.JSONWebKey) bool { return id != "" && key.KeyID != id }), nil
}

func (s *keySet) refresh(done chan struct{}) {
	defer close(done)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	keys, err := s.fetch(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failing = err != nil; s.failing {
		s.logger.Error("cannot fetch the OAuth issuer's keys", "issuer", s.issuer, "error", err)
		return
	}
	s.keys, s.fetched = keys, time.Now()
}

func (s *keySet) fetch(ctx context.Context) (keys []jose.JSONWebKey, _ error) {
	address, err := s.discover(ctx)
	if err != nil {
		return nil, err
	}
	var set struct{ Keys []json.RawMessage }
	if err := s.get(ctx, address, &set); err != nil {
		return nil, err
	}
	for _, text := range set.Keys {
		var key jose.JSONWebKey // one of a kind that we do not know must not spoil the rest
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// discover returns the address of the keys. It looks where MCP has hosts look: RFC 8414's place, then OpenID Connect's two.
func (s *keySet) discover(ctx context.Context) (string, error) {
	issuer, err := url.Parse(strings.TrimSuffix(s.issuer, "/"))
	if err != nil {
		return "", err
	}
	origin, path := issuer.Scheme+"://"+issuer.Host, issuer.EscapedPath()
	var failures []error
	for _, place := range slices.Compact([]string{
		"/.well-known/oauth-authorization-server" + path, "/.well-known/openid-configuration" + path, path + "/.well-known/openid-configuration",
	}) {
		var metadata struct {
			Issuer string `json:"issuer"`
			Keys   string `json:"jwks_uri"`
		}
		if err = s.get(ctx, origin+place, &metadata); err == nil && metadata.Issuer == s.issuer && metadata.Keys != "" {
			return metadata.Keys, nil
		} else if err == nil {
			err = fmt.Errorf("%s has no jwks_uri, or its issuer %.200q is not exactly the configured one", origin+place, metadata.Issuer)
		}
		failures = append(failures, err)
	}
	return "", errors.Join(failures...)
}

func (s *keySet) get(ctx context.Context, address string, value any) error {
	if _, err := secureURL(address); err != nil {
		return fmt.Errorf("the address of the keys %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", address, response.Status)
	}
	return json.NewDecoder(io.LimitReader(response.Body, maxDocument)).Decode(value)
}
