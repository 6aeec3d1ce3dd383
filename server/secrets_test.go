package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

func TestSecretsAndChangesOfNetwork(t *testing.T) {
	r := newRig(t, func(s *setup) {
		s.manager.Spec.Network.Allow = []string{"*.example.com"}
		s.config.Tenants[0].Secrets = []cellar.Secret{{Name: "TEAM", Value: "hidden-team", Hosts: []string{"a.example.com"}}}
	})
	path := r.sandbox(`{"secrets": [{"name": "OWN", "value": "hidden-own", "hosts": ["b.example.com"]}]}`)
	sandbox, err := r.manager().Get(t.Context(), strings.TrimPrefix(path, "/v1/sandboxes/"))
	must(t, err)
	has := func(want string) {
		t.Helper()
		if got := fmt.Sprint(sandbox.Spec().Secrets, sandbox.Spec().Network.Allow); got != want {
			t.Errorf("the sandbox has %s, want %s", got, want)
		}
	}
	has("[TEAM@a.example.com OWN@b.example.com] [*.example.com]")
	for _, route := range []string{path, path + "/tools", "/v1/sandboxes", "/v1/info"} {
		if body := r.do("GET "+route, "").is(http.StatusOK).body; strings.Contains(body, "hidden") {
			t.Errorf("%s gave %s", route, body)
		}
	}
	r.do("PUT "+path+"/network", `{"allow": ["example.org"]}`).fails(http.StatusBadRequest, api.Invalid)
	// A request cannot send the tenant's value elsewhere by naming it.
	r.do("PUT "+path+"/secrets", `{"secrets": [{"name": "TEAM", "hosts": ["b.example.com"]}]}`).fails(http.StatusBadRequest, api.Invalid)
	r.do("PUT "+path+"/network", `{"allow": ["a.example.com"]}`).is(http.StatusNoContent)
	r.do("PUT "+path+"/secrets", `{"secrets": []}`).is(http.StatusNoContent)
	has("[TEAM@a.example.com] [a.example.com]")
	r.as("bob-token").sandbox("")
	if secrets := r.fake.Sandboxes()[1].Request.Spec.Secrets; len(secrets) > 0 {
		t.Errorf("another tenant has %v", secrets)
	}
}
