//go:build !slim

package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar/server"
)

// reloadEvery is how often the files are read again. Kubernetes replaces a secret without a signal.
const reloadEvery = 2 * time.Second

// reloadable is a setting that comes from files.
type reloadable struct {
	name string
	// reload reports whether it has changed. If it fails, the setting stays as it was.
	reload  func() (changed bool, err error)
	failure string // the last that was logged
}

// keepReloading reloads the settings from time to time and at SIGHUP, until ctx ends.
func keepReloading(ctx context.Context, logger *slog.Logger, settings []*reloadable) {
	hangUps := make(chan struct{}, 1)
	onHangUp(hangUps)
	go func() {
		for {
			asked := false
			select {
			case <-ctx.Done():
				return
			case <-hangUps:
				asked = true
			case <-time.After(reloadEvery):
			}
			for _, setting := range settings {
				changed, err := setting.reload()
				if err != nil && (asked || err.Error() != setting.failure) {
					logger.Error("cannot reload the "+setting.name+", and keeps the old", "error", err)
				} else if err == nil && (asked || changed) {
					logger.Info("reloaded the " + setting.name)
				}
				setting.failure = fmt.Sprint(err)
			}
		}
	}()
}

// reloadableTenants takes the tenants that the server began with, before they were given stores.
func (f *serveFlags) reloadableTenants(api *server.Server, first *serverFile, listed []server.Tenant, token string, logger *slog.Logger) *reloadable {
	last, nobodysToken := first, rand.Text()
	return &reloadable{name: "tenants", reload: func() (bool, error) {
		file, err := readServerFile(f.config)
		if err != nil {
			return false, err
		}
		if !reflect.DeepEqual(file.Environments, last.Environments) || !reflect.DeepEqual(file.OAuth, last.OAuth) {
			logger.Warn("environments and the OAuth issuer change only at a restart")
		}
		last = file
		file.lockOut(nobodysToken)
		tenants, err := file.listed(token)
		if err != nil || reflect.DeepEqual(tenants, listed) {
			return false, err
		}
		withStores, err := f.withArtifactStores(tenants)
		if err == nil {
			err = api.SetTenants(withStores)
		}
		if err == nil {
			listed = tenants
		}
		return err == nil, err
	}}
}

// certificate is the server's, as its files last had it.
type certificate struct {
	chain, key string
	current    atomic.Pointer[tls.Certificate]
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return c.current.Load(), nil
}

func (c *certificate) reload() (changed bool, _ error) {
	if c.chain == "" || c.key == "" {
		return false, errors.New("HTTPS needs a certificate and its key: give both --tls-cert and --tls-key")
	}
	loaded, err := tls.LoadX509KeyPair(c.chain, c.key)
	if err != nil {
		return false, fmt.Errorf("cannot load the certificate: %w; check --tls-cert and --tls-key", err)
	}
	old := c.current.Swap(&loaded)
	return old == nil || !reflect.DeepEqual(old.Certificate, loaded.Certificate), nil
}
