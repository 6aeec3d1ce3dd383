package main

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/backend/cloudrun"
)

func init() { registerBackend("cloudrun", addCloudRunFlags) }

func addCloudRunFlags(flags *pflag.FlagSet) backendOpener {
	var config cloudrun.Config
	flags.StringVar(&config.Launcher, "sandbox-bin", "", "`PATH` of the launcher for --backend cloudrun (default "+cloudrun.DefaultLauncher+")")
	flags.BoolVar(&config.AllowEgress, "allow-egress", false, "with --backend cloudrun, open the whole network to code")
	flags.BoolVar(&config.Stateless, "sandbox-stateless", false, "with --backend cloudrun, give each cell a fresh sandbox")
	return func(ctx context.Context, shared auto.Config) (cellar.Backend, error) {
		if shared.Runtime != "" {
			return nil, errors.New("--runtime is Docker's, and Cloud Run has only its own: drop it")
		}
		config.Environment, config.Environments = defaultEnvironment(shared), shared.Environments
		return cloudrun.New(ctx, config)
	}
}

func defaultEnvironment(c auto.Config) cellar.Environment {
	return cellar.Environment{Image: c.Image, Dockerfile: c.Dockerfile, Python: c.Python, Packages: c.Packages, Preload: c.Preload, Env: c.Env}
}
