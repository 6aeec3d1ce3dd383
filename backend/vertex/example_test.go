package vertex_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/vertex"
)

// The credentials are Application Default Credentials.
func ExampleNew() {
	ctx := context.Background()
	backend, err := vertex.New(ctx, vertex.Config{Project: "my-project"})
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
