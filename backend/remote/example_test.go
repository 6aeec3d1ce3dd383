package remote_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http/httptest"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/remote"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/server"
)

func ExampleNew() {
	url, stop := standInServer() // in a program, the address of `cellar serve`
	defer stop()

	ctx := context.Background()
	backend, err := remote.New(ctx, remote.Config{URL: url, Token: token})
	check(err)
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { check(manager.Close()) }()

	sandbox, err := manager.Sandbox(ctx, "conversation-1")
	check(err)
	result, err := sandbox.Run(ctx, "6 * 7")
	check(err)
	fmt.Println(result.Text)
	// Output: 42
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func standInServer() (url string, stop func()) {
	var fake cellartest.Fake
	fake.On("6 * 7", cellar.Result{Text: "42"})
	manager := cellar.NewManager(&fake, cellar.Config{})
	handler, err := server.New(manager, server.Config{Tenants: []server.Tenant{{Name: "example", Tokens: []string{token}}}, Logger: slog.New(slog.DiscardHandler)})
	check(err)
	listening := httptest.NewServer(handler)
	return listening.URL, func() {
		listening.Close()
		check(manager.Close())
	}
}
