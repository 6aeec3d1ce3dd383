package cellar_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
	"github.com/cellar/cellar/cellartest"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// newManager uses the back end without isolation, so that the examples run on
// any machine. For a model's code, use auto.New.
func newManager(config cellar.Config) *cellar.Manager {
	backend, err := local.New(context.Background(), local.Config{Environment: cellar.Environment{Preload: []string{}}})
	check(err)
	return cellar.NewManager(backend, config)
}

func ExampleSandbox_Run() {
	ctx := context.Background()
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()

	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	check(err)
	_, err = sandbox.Run(ctx, "prices = {'tea': 3, 'cake': 4}")
	check(err)
	result, err := sandbox.Run(ctx, "sum(prices.values())")
	check(err)
	fmt.Println(result.Status, result.Text)

	result, err = sandbox.Run(ctx, "prices['coffee']")
	check(err) // an exception is a result
	fmt.Println(result.Status, result.Error.Name)
	// Output:
	// ok 7
	// error KeyError
}

func ExampleManager_RunOnce() {
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()

	result, err := manager.RunOnce(context.Background(), cellar.Job{
		Code:  "with open('loud.txt', 'w') as f: f.write(open('quiet.txt').read().upper())",
		Files: []cellar.File{{Path: "quiet.txt", Content: []byte("hello")}},
	}, cellar.WithTimeout(30*time.Second))
	check(err)
	for _, file := range result.Files {
		fmt.Println(file.Path, file.MIMEType, string(file.Content))
	}
	// Output: loud.txt text/plain HELLO
}

func ExampleSandbox_Shell() {
	ctx := context.Background()
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()
	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	check(err)

	check(sandbox.WriteFile(ctx, "fruit.txt", strings.NewReader("pear\nfig\n")))
	result, err := sandbox.Shell(ctx, "sort fruit.txt", cellar.WithOutput(func(output cellar.Output) { fmt.Print(output.Text) }))
	check(err)
	fmt.Println("exit code", *result.ExitCode)
	// Output:
	// fig
	// pear
	// exit code 0
}

func ExampleFunction() {
	stock := cellar.Function{
		Name:        "stock",
		Description: "Returns how many of an item are in the warehouse.",
		Schema:      json.RawMessage(`{"type":"object","properties":{"item":{"type":"string"}},"required":["item"]}`),
		Call: func(_ context.Context, arguments json.RawMessage) (any, error) {
			var query struct{ Item string }
			err := json.Unmarshal(arguments, &query)
			return map[string]int{"kettle": 12, "lamp": 30}[query.Item], err
		},
	}
	manager := newManager(cellar.Config{Spec: cellar.Spec{Functions: []cellar.Function{stock}}})
	defer func() { check(manager.Close()) }()

	result, err := manager.RunOnce(context.Background(), cellar.Job{Code: "stock('kettle') + stock(item='lamp')"})
	check(err)
	fmt.Println(stock.Signature(), result.Text)
	// Output: stock(item: str) 42
}

// A program's own tests can script the results, and need no Python.
func Example_fake() {
	ctx := context.Background()
	var fake cellartest.Fake
	fake.On("len(df)", cellar.Result{Text: "120"})
	manager := cellar.NewManager(&fake, cellar.Config{})
	defer func() { check(manager.Close()) }()

	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	check(err)
	result, err := sandbox.Run(ctx, "len(df)")
	check(err)
	fmt.Println(result.Text, fake.Calls()[0].Code)
	// Output: 120 len(df)
}
