// Package remote keeps sandboxes on a Cellar server, behind the same
// [cellar.Manager] as any other back end.
//
// Mounts, the network and lasting workspaces are the server operator's to set,
// so a spec cannot ask for them; the server's network and limits show in
// [cellar.Sandbox.Spec]. Sandboxes outlive the manager, until their TTL.
package remote

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// Config says which server to use.
type Config struct {
	// URL is the server's, such as "http://127.0.0.1:8700".
	URL string
	// Token is a bearer token of the server's.
	Token string
	// Transport replaces the default one, for a private certificate authority or for tracing.
	Transport http.RoundTripper
}

const (
	connectTimeout = 30 * time.Second
	// createTimeout leaves time for a server to pull an image or schedule a pod.
	createTimeout = 10 * time.Minute
	lookupTimeout = time.Minute
)

// A token is one tenant to the server, so a manager's own tenants are told apart by these.
const (
	tenantLabel = "cellar.tenant"
	keyLabel    = "cellar.key"
	hashedKey   = "cellar.hashed:"
)

type backend struct {
	client       *client
	capabilities cellar.Capabilities
	// openNetwork is set if the server's latest sandbox listed its network as unenforced.
	openNetwork atomic.Bool
}

// New asks the server what it can do, and fails if it cannot be reached or refuses the token.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	client, err := newClient(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var info api.Info
	if err := client.call(ctx, http.MethodGet, "/v1/info", nil, &info); err != nil {
		return nil, err
	}
	if !info.Backend.Has(cellar.FeatureState) {
		return nil, fmt.Errorf("the server at %s keeps no sandboxes, which the remote back end needs: call its /v1/run instead", client.base)
	}
	capabilities := cellar.Capabilities{
		Name: "remote", Features: info.Backend.Features, Notes: map[cellar.Feature]string{}, Network: info.Backend.Network, Limits: info.Limits.Library(),
		Packages:    info.Backend.Packages,
		OpenNetwork: info.Backend.OpenNetwork,
	}
	maps.Copy(capabilities.Notes, info.Backend.Notes)
	for _, feature := range []cellar.Feature{cellar.FeatureMounts, cellar.FeatureWorkspaces, cellar.FeatureNetwork} {
		capabilities.Features = slices.DeleteFunc(capabilities.Features, func(other cellar.Feature) bool { return other == feature })
		capabilities.Notes[feature] = "only the server's operator can set that, with the flags of `cellar serve`"
	}
	capabilities.Features = slices.DeleteFunc(capabilities.Features, func(feature cellar.Feature) bool { return feature == cellar.FeatureTrials })
	capabilities.Notes[cellar.FeatureTrials] = "post the program to the server's /v1/judge"
	b := &backend{client: client, capabilities: capabilities}
	b.capabilities.Doubts = b.doubts
	return b, nil
}

func (b *backend) Capabilities() cellar.Capabilities { return b.capabilities }

func (b *backend) Close() error {
	b.client.http.CloseIdleConnections()
	return nil
}

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	spec := request.Spec
	body := api.CreateRequest{Key: serverKey(request), SandboxOptions: api.SandboxOptions{
		Secrets: api.SecretsOf(spec.Secrets), AutoPause: spec.AutoPause, Environment: spec.Environment, Limits: api.LimitsOf(request.Asked), Env: spec.Env, Metadata: map[string]string{},
		NoRecovery: spec.NoRecovery, FreshInterpreter: spec.FreshInterpreter, StrictMemory: spec.StrictMemory,
	}}
	maps.Copy(body.Metadata, spec.Metadata)
	delete(body.Metadata, tenantLabel)
	delete(body.Metadata, keyLabel)
	if request.Tenant != "" {
		body.Metadata[tenantLabel] = request.Tenant
	}
	if body.Key != request.Key {
		body.Metadata[keyLabel] = request.Key
	}
	for _, function := range spec.Functions {
		body.Functions = append(body.Functions, api.Function{Name: function.Name, Description: function.Description, Schema: function.Schema})
	}
	ctx, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()
	if spec.Snapshot != "" {
		var err error
		if body.Snapshot, err = b.snapshotID(ctx, request.Tenant, spec.Snapshot); err != nil {
			return nil, err
		}
	}
	var sandbox api.Sandbox
	if err := b.client.call(ctx, http.MethodPost, "/v1/sandboxes", body, &sandbox); err != nil {
		return nil, err
	}
	return b.attach(sandbox, spec), nil
}

func (b *backend) attach(sandbox api.Sandbox, spec cellar.Spec) cellar.Instance {
	b.openNetwork.Store(slices.Contains(sandbox.Unenforced, cellar.FeatureNetwork))
	return newInstance(b.client, sandbox, spec)
}

func (b *backend) doubts() map[cellar.Feature]string {
	if !b.openNetwork.Load() {
		return nil
	}
	return map[cellar.Feature]string{cellar.FeatureNetwork: "the server does not know its sandboxes' network to be closed: its log says why"}
}

// serverKey keeps apart the keys of a manager's tenants.
func serverKey(request cellar.Request) string {
	if request.Key == "" || request.Tenant == "" && !strings.HasPrefix(request.Key, hashedKey) {
		return request.Key
	}
	return fmt.Sprintf("%s%x", hashedKey, sha256.Sum256(fmt.Appendf(nil, "%q%s", request.Tenant, request.Key)))
}

func (b *backend) Find(ctx context.Context, query cellar.Request) (cellar.Instance, cellar.Info, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var list api.SandboxList
	var err error
	if query.ID != "" {
		list.Sandboxes = make([]api.Sandbox, 1)
		err = b.client.call(ctx, http.MethodGet, sandboxPath(query.ID), nil, &list.Sandboxes[0])
	} else {
		err = b.client.call(ctx, http.MethodGet, "/v1/sandboxes?key="+url.QueryEscape(serverKey(query)), nil, &list)
	}
	if err != nil {
		return nil, cellar.Info{}, err
	}
	for _, sandbox := range list.Sandboxes {
		if info := infoOf(sandbox); info.Tenant == query.Tenant {
			query.Spec.Limits = info.Limits
			return b.attach(sandbox, query.Spec), info, nil
		}
	}
	return nil, cellar.Info{}, cellar.ErrNotFound
}

func (b *backend) List(ctx context.Context, tenant string) (infos []cellar.Info, err error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	var list api.SandboxList
	err = b.client.call(ctx, http.MethodGet, "/v1/sandboxes", nil, &list)
	for _, sandbox := range list.Sandboxes {
		if info := infoOf(sandbox); info.Tenant == tenant {
			infos = append(infos, info)
		}
	}
	return infos, err
}

func infoOf(sandbox api.Sandbox) cellar.Info {
	info := cellar.Info{
		ID: sandbox.ID, Tenant: sandbox.Metadata[tenantLabel], Environment: sandbox.Environment,
		Created: sandbox.Created, Expires: sandbox.Expires, Paused: sandbox.State == api.Paused, Limits: sandbox.Limits.Library(),
	}
	info.Key, info.Metadata = ownLabels(sandbox.Key, sandbox.Metadata)
	return info
}

// ownLabels returns the key and the metadata that the manager gave. A fork has its source's labels, but no key.
func ownLabels(key string, metadata map[string]string) (string, map[string]string) {
	if key != "" {
		key = cmp.Or(metadata[keyLabel], key)
	}
	metadata = maps.Clone(metadata)
	delete(metadata, tenantLabel)
	delete(metadata, keyLabel)
	return key, metadata
}

func sandboxPath(id string) string { return "/v1/sandboxes/" + escape(id) }

func isGone(err error) bool {
	return errors.Is(err, cellar.ErrExpired) || errors.Is(err, cellar.ErrLost) || errors.Is(err, cellar.ErrNotFound)
}
