// Package local runs code with no isolation at all, for trusted development on
// Linux and macOS. The code can do whatever this user can.
package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/guest"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
)

// Config sets up the back end. The zero value runs the python3 on PATH.
type Config struct {
	// Environment is the default one, and Environments holds others by name.
	// There is no template, so modules are preloaded only if Preload names them.
	Environment  cellar.Environment
	Environments map[string]cellar.Environment
	// Progress is told about slow steps, such as installing packages.
	Progress io.Writer
}

type backend struct {
	environments boot.Environments
	guestFolder  string
	packages     map[string][]string // for Capabilities
}

// New builds the environments.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	if runtime.GOOS != "linux" && runtime.GOOS != "darwin" {
		return nil, fmt.Errorf("%w: the local back end needs Linux or macOS: use backend/remote", cellar.ErrUnsupported)
	}
	if err := boot.CheckOpenFiles(); err != nil {
		return nil, err
	}
	environments, err := boot.Resolve(ctx, config.Environment, config.Environments, config.Progress)
	if err != nil {
		return nil, err
	}
	for name, environment := range environments {
		if wanted, named := config.Environments[name]; named && wanted.Preload == nil || !named && config.Environment.Preload == nil {
			environment.Preload = []string{}
		}
	}
	folder, err := guest.Install()
	if err != nil {
		return nil, err
	}
	return &backend{environments, folder, boot.Packages(config.Environment, config.Environments)}, nil
}

func (b *backend) Capabilities() cellar.Capabilities {
	const fix = "it confines nothing; use the native back end"
	capabilities := cellar.Capabilities{
		Name:     "local",
		Packages: b.packages,
		Features: append(client.Features(), cellar.FeaturePackages, cellar.FeatureWorkspaces, cellar.FeatureSnapshots),
		Notes:    map[cellar.Feature]string{},
	}
	for _, feature := range append(capabilities.Unenforced(), cellar.FeatureIsolation, cellar.FeatureMounts, cellar.FeatureNetwork) {
		capabilities.Notes[feature] = fix
	}
	capabilities.Notes[cellar.FeatureSnapshots] = client.SnapshotNote("each sandbox has its folders at other paths")
	if canRecover {
		capabilities.Features = append(capabilities.Features, cellar.FeatureRecovery)
	}
	return capabilities
}

// canRecover holds where a standby can be adopted by the supervisor.
const canRecover = runtime.GOOS == "linux"

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	environment, err := boot.Pick(b.environments, request.Spec.Environment)
	if err != nil {
		return nil, err
	}
	process, err := boot.StartLocal(ctx, environment, b.guestFolder, boot.LocalOptions{Workspace: request.Workspace})
	if err != nil {
		return nil, err
	}
	if err := process.Configure(ctx, request.Spec, client.Options{Recovery: canRecover}); err != nil {
		return nil, errors.Join(err, process.Close(ctx))
	}
	return process, nil
}

func (b *backend) Close() error { return nil }
