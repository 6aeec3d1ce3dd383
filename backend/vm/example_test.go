package vm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/vm"
)

// Each sandbox is a virtual machine, on the kernel that `cellar vm get-kernel` has fetched.
func ExampleNew() {
	ctx := context.Background()
	backend, err := vm.New(ctx, vm.Config{Environment: cellar.Environment{Packages: []string{"pandas"}}})
	if err != nil {
		log.Fatal(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()
	result, err := manager.RunOnce(ctx, cellar.Job{Code: "import platform\nplatform.release()"})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(result.Text)
}
