// Package vertex runs each sandbox in a code-execution sandbox of Vertex AI Agent
// Engine, which replaces the Code Interpreter Extension. See docs/cloud.md.
package vertex

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"

	"cloud.google.com/go/auth"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/hosted"
)

// DefaultLocation is the region in which Google first offered code execution.
const DefaultLocation = "us-central1"

const (
	shortestTTL = time.Minute
	longestTTL  = 14 * 24 * time.Hour
	// cleanUpTimeout bounds a deletion that no caller's context does.
	cleanUpTimeout = 30 * time.Second
)

// Config sets up the back end.
type Config struct {
	// Project is an id or a number. By default it is the one in Sandbox or
	// Engine, or else GOOGLE_CLOUD_PROJECT, or else the credentials' own.
	Project string
	// Location is the one in Sandbox or Engine, or else [DefaultLocation], by default.
	Location string
	// Engine is the id or full resource name of the Agent Engine instance to make
	// sandboxes in. Without it, one is made, and deleted when the back end is closed.
	Engine string
	// Sandbox is the full resource name of an existing sandbox, which is never
	// deleted. Every conversation then shares its variables and files.
	Sandbox string
	// Env holds variables for every sandbox.
	Env map[string]string
	// Credentials are Application Default Credentials by default.
	Credentials *auth.Credentials
	// BaseURL replaces https://LOCATION-aiplatform.googleapis.com.
	BaseURL string
}

type backend struct {
	api      *api
	env      map[string]string
	borrowed string // the name of Config.Sandbox

	// engineTurn guards the rest.
	engineTurn chan struct{}
	engine     string
	ownsEngine bool
}

// New checks config and finds credentials. It makes nothing until a sandbox is asked for.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	if err := boot.CheckEnvironment(cellar.Environment{Env: config.Env}); err != nil {
		return nil, err
	}
	if err := config.readNames(); err != nil {
		return nil, err
	}
	api, err := newAPI(ctx, config)
	if err != nil {
		return nil, err
	}
	b := &backend{api: api, env: maps.Clone(config.Env), borrowed: config.Sandbox, engineTurn: make(chan struct{}, 1)}
	if config.Engine != "" {
		b.engine = api.parent() + "/reasoningEngines/" + config.Engine
	}
	return b, nil
}

func (b *backend) Capabilities() cellar.Capabilities {
	const unshared = "the sandbox is on Google's machines; attach files with Job.Files"
	capabilities := cellar.Capabilities{
		Name:     "vertex",
		Features: append(hosted.Features(), cellar.FeatureIsolation),
		Notes: map[cellar.Feature]string{
			cellar.FeatureIsolation:  "Google's managed sandbox, with no network",
			cellar.FeatureKernels:    "they take turns in one interpreter, and share its imports",
			cellar.FeatureStreaming:  "the service returns output when the code has ended",
			cellar.FeatureInterrupt:  "by a timeout only, of at most 280 s",
			cellar.FeatureShell:      "only if the service lets code start a process",
			cellar.FeatureBackground: "nothing runs between calls; use another back end",
			cellar.FeaturePackages:   "Python and its packages are Google's; use another back end for others",
			cellar.FeatureNetwork:    "Google's sandbox has none; attach the data with Job.Files",
			cellar.FeatureMounts:     unshared,
			cellar.FeatureWorkspaces: unshared,
		},
	}
	for _, limit := range capabilities.Unenforced() {
		capabilities.Notes[limit] = "Google sizes the sandbox, at 2 CPUs and 1.5 GiB; leave the limit out"
	}
	return capabilities
}

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	if err := hosted.CheckEnvironment("Vertex AI", request.Spec); err != nil {
		return nil, err
	}
	b.api.log.Use(request.Logger)
	s := &sandbox{api: b.api, name: b.borrowed, owned: b.borrowed == ""}
	options := hosted.Options{Name: request.ID, Alone: s.owned, Env: b.env, Spec: request.Spec}
	ttl := min(max(request.Spec.Limits.TTL, shortestTTL), longestTTL)
	var err error
	switch {
	case s.owned:
		if s.name, err = b.createSandbox(ctx, request.ID, ttl); err != nil {
			return nil, err
		}
	case request.Tenant != "" && request.Tenant != "default":
		return nil, fmt.Errorf("%w: tenants cannot share one Vertex AI sandbox: drop vertex.Config.Sandbox", cellar.ErrUnsupported)
	case !request.OneCell:
		options.Name, options.Shared, s.shared = "shared", true, true
	}
	if s.Session, err = hosted.Start(ctx, s.execute, options); err != nil {
		if !s.owned && errors.Is(err, cellar.ErrExpired) {
			return nil, fmt.Errorf("%w: sandbox %s has expired or never existed: check vertex.Config.Sandbox, or drop it to have one made", cellar.ErrInvalid, s.name)
		}
		return nil, errors.Join(err, s.delete(context.WithoutCancel(ctx)))
	}
	go s.keepAlive(ttl / 2)
	return s, nil
}

func (b *backend) createSandbox(ctx context.Context, id string, ttl time.Duration) (string, error) {
	engine, err := b.findEngine(ctx)
	if err != nil {
		return "", err
	}
	return b.api.create(ctx, "make a sandbox", engine+"/sandboxEnvironments", object{
		"displayName": "cellar-" + id, "ttl": fmt.Sprintf("%.0fs", ttl.Seconds()),
		"spec": object{"codeExecutionEnvironment": object{"codeLanguage": "LANGUAGE_PYTHON"}},
	})
}

func (b *backend) findEngine(ctx context.Context) (string, error) {
	select {
	case b.engineTurn <- struct{}{}:
		defer func() { <-b.engineTurn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if b.engine != "" {
		return b.engine, nil
	}
	engine, err := b.api.create(ctx, "make an Agent Engine instance", b.api.parent()+"/reasoningEngines", object{"displayName": "cellar"})
	b.engine, b.ownsEngine = engine, err == nil
	return engine, err
}

func (b *backend) Close() error {
	b.engineTurn <- struct{}{}
	defer func() { <-b.engineTurn }()
	if !b.ownsEngine {
		return nil
	}
	b.ownsEngine = false
	return b.api.delete(context.Background(), b.engine)
}

// isMissing reports whether a refusal says that its resource does not exist.
func isMissing(status int, code string) bool {
	return status == http.StatusNotFound && code == "NOT_FOUND"
}
