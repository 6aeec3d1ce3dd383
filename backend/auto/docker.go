//go:build !slim

package auto

import (
	"context"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/docker"
)

// newDocker is a variable so that tests can stand for other hosts.
var newDocker = docker.New

func (c Config) docker(ctx context.Context) (cellar.Backend, error) {
	return newDocker(ctx, docker.Config{Runtime: c.Runtime, Environment: c.standard(), Environments: c.Environments, Spares: c.Spares, Progress: c.Progress})
}
