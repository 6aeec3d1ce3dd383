// Command openapi prints the server's OpenAPI document, from which the TypeScript client's types are made.
// It needs no Python and starts no sandbox.
package main

import (
	"crypto/rand"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/server"
)

func main() {
	token := rand.Text()
	manager := cellar.NewManager(&cellartest.Fake{}, cellar.Config{})
	api, err := server.New(manager, server.Config{Tenants: []server.Tenant{{Name: "default", Tokens: []string{token}}}})
	if err != nil {
		log.Fatal(err)
	}
	request, answer := httptest.NewRequest(http.MethodGet, "http://localhost/openapi.json", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	if api.ServeHTTP(answer, request); answer.Code != http.StatusOK {
		log.Fatal(answer.Body)
	}
	if _, err := answer.Body.WriteTo(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
