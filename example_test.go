package cellar_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/local"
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

func ExampleSandbox_Start() {
	ctx := context.Background()
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()
	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	check(err)

	command, err := sandbox.Start(ctx, "echo listening; sleep 600")
	check(err)
	result, err := command.Follow(ctx, func(output cellar.Output) {
		fmt.Print(output.Text)
		command.Kill()
	})
	check(err)
	fmt.Println(result.Status, len(sandbox.Commands()))
	// Output:
	// listening
	// cancelled 0
}

func ExampleSandbox_WriteFile() {
	ctx := context.Background()
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()
	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	check(err)

	check(sandbox.WriteFile(ctx, "in/name.txt", strings.NewReader("ada")))
	result, err := sandbox.Run(ctx, "with open('title.txt', 'w') as f: f.write(open('in/name.txt').read().title())")
	check(err)
	file, err := sandbox.ReadFile(ctx, result.Files[0].Path)
	check(err)
	_, err = io.Copy(os.Stdout, file)
	check(errors.Join(err, file.Close()))
	// Output: Ada
}

func ExampleManager_Open() {
	ctx := context.Background()
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()

	spec := cellar.Spec{Limits: cellar.Limits{TTL: 5 * time.Minute}, Env: map[string]string{"REGION": "north"}}
	sandbox, created, err := manager.Open(ctx, "conversation-1", spec)
	check(err)
	result, err := sandbox.Run(ctx, "import os; os.environ['REGION']")
	check(err)
	fmt.Println(created, sandbox.Info().Limits.TTL, result.Text)
	// Output: true 5m0s 'north'
}

func ExampleSandbox_Kernel() {
	ctx := context.Background()
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()
	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	check(err)

	_, err = sandbox.Run(ctx, "draft = 1")
	check(err)
	result, err := sandbox.Kernel("reviewer").Run(ctx, "'draft' in globals()")
	check(err)
	fmt.Println(result.Text)
	// Output: False
}

func ExampleDisplay() {
	manager := newManager(cellar.Config{})
	defer func() { check(manager.Close()) }()

	code := "class Total:\n    def _repr_html_(self): return '<b>42</b>'\nTotal()"
	result, err := manager.RunOnce(context.Background(), cellar.Job{Code: code})
	check(err)
	fmt.Println(result.Displays[0].Text("text/html")) // for a chart, Bytes("image/png")
	// Output: <b>42</b>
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
