package main

import (
	"context"
	"errors"
	"os"

	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/backend/remote"
)

func init() { registerBackend("remote", addRemoteFlags) }

func addRemoteFlags(flags *pflag.FlagSet) backendOpener {
	url := flags.String("url", "", "`URL` of the server for --backend remote; its token is CELLAR_TOKEN")
	return func(ctx context.Context, config auto.Config) (cellar.Backend, error) {
		token := os.Getenv("CELLAR_TOKEN")
		switch {
		case *url == "" || token == "":
			return nil, errors.New("the remote back end needs a server: give --url, and its token in CELLAR_TOKEN")
		case config.Python+config.Image+config.Dockerfile+config.Runtime != "" || len(config.Packages) > 0 || len(config.Preload) > 0 || len(config.Environments) > 0:
			return nil, errors.New("a remote sandbox has its server's Python: give --python, --image, --with, --preload and environments to `cellar serve` instead")
		}
		return remote.New(ctx, remote.Config{URL: *url, Token: token})
	}
}
