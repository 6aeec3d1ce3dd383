package main

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/backend/vertex"
)

func init() { registerBackend("vertex", addVertexFlags) }

func addVertexFlags(flags *pflag.FlagSet) backendOpener {
	var config vertex.Config
	flags.StringVar(&config.Project, "vertex-project", "", "Google Cloud `PROJECT` for --backend vertex (default $GOOGLE_CLOUD_PROJECT)")
	flags.StringVar(&config.Location, "vertex-location", "", "`REGION` of its sandboxes (default "+vertex.DefaultLocation+")")
	flags.StringVar(&config.Engine, "vertex-engine", "", "`ID` or full name of an Agent Engine instance (default: make one, and delete it)")
	flags.StringVar(&config.Sandbox, "vertex-sandbox", "", "full `NAME` of an existing sandbox, for all conversations to share")
	flags.StringVar(&config.BaseURL, "vertex-base-url", "", "`URL` to use instead of the region's own")
	return func(ctx context.Context, shared auto.Config) (cellar.Backend, error) {
		if err := refuseEnvironment("Vertex AI", shared); err != nil {
			return nil, err
		}
		config.Env = shared.Env
		return vertex.New(ctx, config)
	}
}

// refuseEnvironment is for a service that has its own Python.
func refuseEnvironment(service string, c auto.Config) error {
	if c.Python+c.Image+c.Dockerfile+c.Runtime != "" || len(c.Packages)+len(c.Preload)+len(c.Environments) > 0 {
		return fmt.Errorf("%s has its own Python and packages: drop --python, --with, --preload, --image, --dockerfile, --runtime, and any environments or script dependencies", service)
	}
	return nil
}
