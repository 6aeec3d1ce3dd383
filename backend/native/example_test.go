package native_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
)

// Each environment has a template of its own, and a spec picks one by name.
func ExampleNew() {
	ctx := context.Background()
	backend, err := native.New(ctx, native.Config{Environments: map[string]cellar.Environment{
		"algebra": {Packages: []string{"sympy"}, Preload: []string{"sympy"}},
	}})
	if err != nil {
		log.Panic(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()

	result, err := manager.RunOnce(ctx, cellar.Job{Code: "import sympy\nsympy.factorint(42)", Spec: cellar.Spec{Environment: "algebra"}})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(result.Text)
}
