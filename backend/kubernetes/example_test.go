package kubernetes_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/kubernetes"
)

// The cluster is the one that kubectl would use, with deploy/kubernetes/sandboxes.yaml applied.
func ExampleNew() {
	ctx := context.Background()
	backend, err := kubernetes.New(ctx, kubernetes.Config{Environment: cellar.Environment{Image: "python:3.13-slim"}})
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
