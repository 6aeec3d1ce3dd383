package auto_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
)

// This takes the native back end where it works, and otherwise Docker.
func ExampleNew() {
	ctx := context.Background()
	backend, err := auto.New(ctx, auto.Config{Packages: []string{"pandas"}})
	if err != nil {
		log.Panic(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()

	result, err := manager.RunOnce(ctx, cellar.Job{Code: "import pandas\nprint(pandas.Series([1, 2]).sum())"})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(manager.Capabilities().Name, result.Stdout)
}
