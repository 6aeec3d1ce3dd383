// Command library analyses a CSV file in a sandbox, prints a table and saves a
// chart in the folder out. Run it from the top of the repository:
//
//	go run ./examples/library
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
)

func main() {
	if err := analyse(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func analyse(ctx context.Context) error {
	code, err := os.ReadFile("examples/analyse.py")
	if err != nil {
		return err
	}
	sales, err := os.Open("examples/sales.csv")
	if err != nil {
		return err
	}
	defer func() { _ = sales.Close() }()

	backend, err := auto.New(ctx, auto.Config{Packages: []string{"pandas", "matplotlib"}, Progress: os.Stderr})
	if err != nil {
		return err
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()

	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	if err != nil {
		return err
	}
	if err := sandbox.WriteFile(ctx, "sales.csv", sales); err != nil {
		return err
	}
	result, err := sandbox.Run(ctx, string(code))
	if err != nil {
		return err
	}
	if result.Status != cellar.StatusOK {
		return fmt.Errorf("the cell ended with status %s: %+v %s", result.Status, result.Error, result.Hint)
	}
	// This code is ours. Escape a model's output before it reaches a terminal.
	fmt.Print(result.Stdout)
	return saveCharts(result)
}

func saveCharts(result *cellar.Result) error {
	if err := os.MkdirAll("out", 0o750); err != nil {
		return err
	}
	for i, display := range result.Displays {
		if png := display.Bytes("image/png"); png != nil {
			path := fmt.Sprintf("out/chart-%d.png", i+1)
			if err := os.WriteFile(path, png, 0o600); err != nil {
				return err
			}
			fmt.Println("saved", path)
		}
	}
	return nil
}
