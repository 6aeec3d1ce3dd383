package client

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/internal/guest/wire"
)

// proxyPort is where the supervisor listens on the sandbox's own loopback.
const proxyPort = 61080

// network is a sandbox's way out, which can be changed while it runs.
type network struct {
	mu       sync.Mutex
	spec     cellar.Spec
	options  Options
	settings wire.Settings // without what follows from the network
	proxy    *egress.Proxy // nil if it has never had a network
	renewing bool

	follower atomic.Pointer[follower]
}

// applyNetwork starts the spec's proxy in place of any other, and returns the guest's settings.
func (i *Instance) applyNetwork(spec cellar.Spec) (wire.Settings, error) {
	n := &i.network
	settings := n.settings
	settings.Env = map[string]string{}
	config := egress.Config{Allow: spec.Network.Allow, AllowPrivate: spec.Network.AllowPrivate, Refused: i.noteRefusal}
	if spec.Network.PackageIndex {
		config.Index = n.options.Index
	} else if n.options.Isolated {
		settings.Env["PIP_RETRIES"] = "0" // so that the failure and its hint come at once
	}
	if spec.Network.NPM {
		var err error
		if config.NPM, err = egress.HostRegistries(); err != nil {
			return settings, err
		}
	} else if n.options.Isolated {
		settings.Env["npm_config_fetch_retries"] = "0" // otherwise it fails only after 70 seconds
	}
	for _, secret := range spec.Secrets {
		config.Secrets = append(config.Secrets, egress.Secret{Name: secret.Name, Value: secret.Value, Hosts: secret.Hosts, Header: secret.Header})
		if secret.Header == "" {
			settings.Env[secret.Name] = egress.Placeholder(secret.Name)
		}
	}
	if spec.Network.Enabled() || n.proxy != nil {
		proxy, err := egress.New(config)
		if err != nil {
			return settings, fmt.Errorf("%w: %w", cellar.ErrInvalid, err)
		}
		if len(spec.Secrets) > 0 {
			if settings.Trust, err = egress.Trust(); err != nil {
				return settings, err
			}
			i.keepRenewingTrust()
		}
		if n.proxy == nil {
			context.AfterFunc(i.conn.life, func() { i.currentProxy().Close() })
		} else {
			n.proxy.Close()
		}
		n.proxy, settings.ProxyPort = proxy, proxyPort
		maps.Copy(settings.Env, proxy.Env(fmt.Sprintf("http://127.0.0.1:%d", proxyPort)))
	}
	maps.Copy(settings.Env, spec.Env)
	n.spec = spec
	return settings, nil
}

func (i *Instance) currentProxy() *egress.Proxy {
	i.network.mu.Lock()
	defer i.network.mu.Unlock()
	return i.network.proxy
}

func (i *Instance) serveProxy(t *tunnel) {
	ctx, cancel := context.WithCancel(i.conn.life)
	defer cancel()
	if i.catchUp(time.Now()) != nil {
		return
	}
	go i.keepUp(ctx, t)
	if proxy := i.currentProxy(); proxy != nil {
		proxy.Serve(ctx, t)
	}
}

// SetNetwork implements [cellar.Instance].
func (i *Instance) SetNetwork(ctx context.Context, network, _ cellar.Network) error {
	return i.change(ctx, func(spec *cellar.Spec) { spec.Network = network })
}

// SetSecrets implements [cellar.Instance].
func (i *Instance) SetSecrets(ctx context.Context, secrets []cellar.Secret) error {
	return i.change(ctx, func(spec *cellar.Spec) { spec.Secrets = secrets })
}

func (i *Instance) change(ctx context.Context, edit func(*cellar.Spec)) error {
	if i.conn == nil || i.conn.protocol < 2 {
		return fmt.Errorf("%w: this sandbox's network and secrets cannot be changed: make a new one", cellar.ErrUnsupported)
	}
	settings, err := i.changeProxy(edit)
	if err != nil {
		return err
	}
	// The proxy has changed, so the manager must hear of no failure but the sandbox's end.
	_ = i.request(ctx, wire.Configure{Settings: settings, Kept: i.network.options.Variables}, nil)
	return i.Err()
}

func (i *Instance) changeProxy(edit func(*cellar.Spec)) (wire.Settings, error) {
	i.network.mu.Lock()
	defer i.network.mu.Unlock()
	spec := i.network.spec
	if edit(&spec); spec.Network.PackageIndex && i.network.options.Index == nil {
		return wire.Settings{}, fmt.Errorf("%w: the sandbox was made or resumed without the package index, and cannot be given it: make another", cellar.ErrUnsupported)
	}
	return i.applyNetwork(spec)
}

// RenewTrust has the guest trust this process's proxy, if it has secrets. A host that attaches calls it after Serve.
func (i *Instance) RenewTrust(ctx context.Context) error {
	i.network.mu.Lock()
	needed := i.network.renewing
	i.network.mu.Unlock()
	if !needed {
		return nil
	}
	authority, err := egress.Trust()
	if err != nil {
		return err
	}
	return i.request(ctx, wire.Trust{Authority: authority}, nil)
}

// keepRenewingTrust needs network.mu.
func (i *Instance) keepRenewingTrust() {
	if i.network.renewing {
		return
	}
	i.network.renewing = true
	go func() {
		for life := i.conn.life; ; {
			select {
			case <-life.Done():
				return
			case <-time.After(egress.RenewTrustEvery):
				_ = i.RenewTrust(life) // the last one holds for six days more
			}
		}
	}()
}
