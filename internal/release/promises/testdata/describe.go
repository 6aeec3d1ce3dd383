// This file is added to cmd/cellar, which then prints its flags and its OpenAPI document.
package main

import (
	"encoding/json"
	"log"
	"net/http/httptest"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/server"
)

func init() {
	commands := map[string][]map[string]string{}
	var visit func(string, *cobra.Command)
	visit = func(name string, cmd *cobra.Command) {
		commands[name] = nil
		// A command's own flags, and those that it passes down, under "NAME ...".
		for key, flags := range map[string]*pflag.FlagSet{name: cmd.LocalNonPersistentFlags(), name + " ...": cmd.PersistentFlags()} {
			flags.VisitAll(func(f *pflag.Flag) {
				commands[key] = append(commands[key], map[string]string{
					"Name": f.Name, "Shorthand": f.Shorthand, "Type": f.Value.Type(), "DefValue": f.DefValue, "NoOptDefVal": f.NoOptDefVal, "Usage": f.Usage,
				})
			})
		}
		for _, child := range cmd.Commands() {
			for _, word := range append([]string{child.Name()}, child.Aliases...) {
				visit(name+" "+word, child)
			}
		}
	}
	visit("cellar", newRootCommand())

	token := strings.Repeat("t", 32)
	handler, err := server.New(cellar.NewManager(&cellartest.Fake{}, cellar.Config{}), server.Config{Tenants: []server.Tenant{{Name: "t", Tokens: []string{token}}}})
	if err != nil {
		log.Fatal(err)
	}
	request, answer := httptest.NewRequest("GET", "http://localhost/openapi.json", nil), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	if handler.ServeHTTP(answer, request); answer.Code != 200 {
		log.Fatal(answer.Body)
	}
	if err := json.NewEncoder(os.Stdout).Encode(map[string]any{
		"Commands": commands, "DefaultLimits": cellar.DefaultLimits(), "OpenAPI": json.RawMessage(answer.Body.Bytes()),
	}); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}
