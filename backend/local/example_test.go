package local_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
)

func ExampleNew() {
	ctx := context.Background()
	backend, err := local.New(ctx, local.Config{})
	if err != nil {
		log.Panic(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()

	result, err := manager.RunOnce(ctx, cellar.Job{Code: "6 * 7"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Text, manager.Capabilities().Has(cellar.FeatureIsolation))
	// Output: 42 false
}
