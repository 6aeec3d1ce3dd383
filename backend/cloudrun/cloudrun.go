// Package cloudrun runs each sandbox through the sandbox launcher of the Cloud
// Run service that this process is in. Code can read that service's files;
// docs/cloud.md says what else it can and cannot reach.
package cloudrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/egress"
	"github.com/cellar/cellar/internal/guest/boot"
	"github.com/cellar/cellar/internal/guest/client"
	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/warnings"
)

// DefaultLauncher is where Cloud Run puts its launcher.
const DefaultLauncher = "/usr/local/gcp/bin/sandbox"

const probeTimeout = time.Minute

// Config sets up the back end. The zero value runs the service's python3, with no network.
type Config struct {
	// Launcher is the path of the sandbox binary: [DefaultLauncher] by default.
	Launcher string
	// AllowEgress gives code all of the network that the launcher allows,
	// instead of only the hosts in [cellar.Spec.Network].
	AllowEgress bool
	// Stateless offers only [cellar.Manager.RunOnce], a fresh sandbox for each cell.
	Stateless bool
	// Environment is the default one, and Environments holds others by name.
	// Their packages must be in the service's image. Modules are preloaded only if Preload names them.
	Environment  cellar.Environment
	Environments map[string]cellar.Environment
}

type backend struct {
	launcher               string
	allowEgress, stateless bool
	environments           map[string]cellar.Environment
	log                    warnings.Log
}

// New finds the launcher and the interpreters.
func New(ctx context.Context, config Config) (cellar.Backend, error) {
	wanted := cmp.Or(config.Launcher, DefaultLauncher)
	launcher, err := exec.LookPath(wanted)
	if err != nil {
		return nil, fmt.Errorf("%w: there is no sandbox launcher at %s: this back end works only inside a Cloud Run service "+
			"deployed with `gcloud beta run deploy --sandbox-launcher`; if the launcher is elsewhere, give cloudrun.Config.Launcher", cellar.ErrUnsupported, wanted)
	}
	environments := map[string]cellar.Environment{"": config.Environment}
	maps.Copy(environments, config.Environments)
	for name, environment := range environments {
		if environments[name], err = resolve(ctx, environment); err != nil && name != "" {
			return nil, fmt.Errorf("environment %q: %w", name, err)
		} else if err != nil {
			return nil, err
		}
	}
	return &backend{launcher: launcher, allowEgress: config.AllowEgress, stateless: config.Stateless, environments: environments}, nil
}

// resolve gives the interpreter the absolute path that the launcher needs, looking through any shim.
func resolve(ctx context.Context, environment cellar.Environment) (cellar.Environment, error) {
	if len(environment.Packages) > 0 || environment.Image != "" || environment.Dockerfile != "" {
		return environment, fmt.Errorf("%w: a Cloud Run sandbox runs the service's own image: install packages in that, and drop Environment.Packages, Environment.Image and Environment.Dockerfile", cellar.ErrUnsupported)
	}
	if err := boot.CheckEnvironment(environment); err != nil {
		return environment, err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	python := cmp.Or(environment.Python, "python3")
	printed, err := exec.CommandContext(ctx, python, "-I", "-S", "-c", "import sys; print(sys.executable)").Output()
	environment.Python = strings.TrimSpace(string(printed))
	if err != nil || !path.IsAbs(environment.Python) {
		return environment, fmt.Errorf("%w: cannot run %s: put CPython 3.10 or later in the service's image, or give its path with Environment.Python", cellar.ErrInvalid, python)
	}
	environment.Preload = append([]string{}, environment.Preload...)
	environment.Env = maps.Clone(environment.Env)
	return environment, nil
}

func (b *backend) Capabilities() cellar.Capabilities {
	const unshared = "a sandbox writes only to its own overlay; attach files with Job.Files"
	capabilities := cellar.Capabilities{
		Name:     "cloudrun",
		Features: append(client.Features(), cellar.FeatureRecovery),
		Notes: map[cellar.Feature]string{
			cellar.FeatureIsolation:  "in part: code gets none of the service's variables and cannot change its files, but can read them all; keep secrets out of files",
			cellar.FeaturePackages:   "install them in the service's image",
			cellar.FeatureMounts:     unshared,
			cellar.FeatureWorkspaces: unshared,
		},
	}
	for _, limit := range capabilities.Unenforced() {
		capabilities.Notes[limit] = "the launcher has no such limit; sandboxes share what the service is deployed with"
	}
	if b.allowEgress {
		capabilities.Notes[cellar.FeatureNetwork] = "cloudrun.Config.AllowEgress opens all of it, so no list of hosts can be enforced; drop one of the two"
	} else {
		capabilities.Features = append(capabilities.Features, cellar.FeatureNetwork, cellar.FeatureSecrets)
	}
	if b.stateless {
		lasting := []cellar.Feature{cellar.FeatureState, cellar.FeatureKernels, cellar.FeatureShell, cellar.FeatureStdin, cellar.FeatureBackground, cellar.FeatureRecovery}
		capabilities.Features = slices.DeleteFunc(capabilities.Features, func(f cellar.Feature) bool { return slices.Contains(lasting, f) })
		for _, feature := range lasting {
			capabilities.Notes[feature] = "each cell gets a fresh sandbox; drop cloudrun.Config.Stateless"
		}
	}
	return capabilities
}

func (b *backend) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	environment, err := boot.Pick(b.environments, request.Spec.Environment)
	if err != nil {
		return nil, err
	}
	b.log.Use(request.Logger)
	options := client.Options{Recovery: !b.stateless, Isolated: !b.allowEgress}
	if request.Spec.Network.PackageIndex {
		var err error
		if options.Index, err = packageIndex(ctx, environment.Python); err != nil {
			return nil, err
		}
	}
	s, err := b.start(ctx, environment, request.Spec)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := s.Configure(ctx, request.Spec, options); err != nil {
		return nil, errors.Join(err, s.Close(ctx))
	}
	return s, nil
}

func packageIndex(ctx context.Context, python string) (*egress.Index, error) {
	env, err := pyenv.Resolve(ctx, pyenv.Request{Python: python})
	if err != nil {
		return nil, err
	}
	index, err := env.Index(ctx)
	return (*egress.Index)(&index), err
}

func (b *backend) Close() error { return nil }
