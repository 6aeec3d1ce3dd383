package cloudrun_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/cloudrun"
)

// This runs inside a service that was deployed with --sandbox-launcher.
func ExampleNew() {
	ctx := context.Background()
	backend, err := cloudrun.New(ctx, cloudrun.Config{})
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
