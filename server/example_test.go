package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/server"
)

// This serves the HTTP API, MCP, E2B's protocol and the console, and then runs a cell as a client.
func Example() {
	backend := &cellartest.Fake{} // or one from package auto
	backend.On("6 * 7", cellar.Result{Text: "42"})
	history := &server.History{}
	manager := cellar.NewManager(backend, cellar.Config{Observe: history.Observe})
	defer func() { _ = manager.Close() }()

	api, err := server.New(manager, server.Config{
		Tenants: []server.Tenant{{Name: "acme", Tokens: []string{"a-long-random-token"}, Quota: 20}},
		History: history,
	})
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		fmt.Println(run("http://"+listener.Addr().String(), "6 * 7"))
	}()
	if err := api.Serve(ctx, listener); err != nil {
		log.Fatal(err)
	}
	// Output: 42
}

func run(url, code string) string {
	request, _ := http.NewRequest(http.MethodPost, url+"/v1/run", strings.NewReader(fmt.Sprintf(`{"code": %q}`, code)))
	request.Header.Set("Authorization", "Bearer a-long-random-token")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	var result cellar.Result
	if err := json.NewDecoder(response.Body).Decode(&result); err != nil {
		log.Fatal(err)
	}
	return result.Text
}

// This is what "cellar mcp" does.
func ExampleServeMCP() {
	ctx := context.Background()
	backend, err := auto.New(ctx, auto.Config{Packages: []string{"pandas"}})
	if err != nil {
		log.Fatal(err)
	}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { _ = manager.Close() }()
	if err := server.ServeMCP(ctx, manager, os.Stdin, os.Stdout); err != nil {
		log.Print(err)
	}
}
