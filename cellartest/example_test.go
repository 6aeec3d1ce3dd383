package cellartest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

// A program's own tests can script the results, and need no Python.
func ExampleFake() {
	ctx := context.Background()
	var fake cellartest.Fake
	fake.On("len(df)", cellar.Result{Text: "120"})
	fake.Handle("while True", cellartest.Hang)
	manager := cellar.NewManager(&fake, cellar.Config{})
	defer func() { _ = manager.Close() }()

	counted, err := manager.RunOnce(ctx, cellar.Job{Code: "len(df)"})
	if err != nil {
		log.Panic(err)
	}
	looped, err := manager.RunOnce(ctx, cellar.Job{Code: "while True: pass"}, cellar.WithTimeout(time.Millisecond))
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(counted.Text, looped.Status, fake.Calls()[0].Code)
	// Output: 120 timeout len(df)
}
