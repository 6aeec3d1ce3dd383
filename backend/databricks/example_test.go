package databricks_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/databricks"
)

// The workspace, warehouse and credentials come from the DATABRICKS_ variables.
func ExampleNew() {
	ctx := context.Background()
	backend, err := databricks.New(ctx, databricks.Config{})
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
