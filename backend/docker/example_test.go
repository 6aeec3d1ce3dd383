package docker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/docker"
)

// Each sandbox is a container under gVisor.
func ExampleNew() {
	ctx := context.Background()
	backend, err := docker.New(ctx, docker.Config{Runtime: "runsc", Environment: cellar.Environment{Packages: []string{"pandas"}}})
	if err != nil {
		log.Fatal(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()
	result, err := manager.RunOnce(ctx, cellar.Job{Code: "6 * 7"})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(result.Text)
}
