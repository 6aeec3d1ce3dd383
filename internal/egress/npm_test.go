package egress

import (
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestNPMGetsPackagesAndNothingOfTheRegistrys(t *testing.T) {
	var w world
	var requests journal
	server, bundle := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		requests.add(fmt.Sprint(r.Host, r.RequestURI, " ", r.Header))
		switch r.Host + r.RequestURI + " " + r.Header.Get("Authorization") {
		case "example.com/npm/plain Bearer " + secret, "scoped.example.com/@corp%2fodd Basic b3RoZXI=":
			_, _ = fmt.Fprintf(w, `{"readme": %[1]q, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"_resolved": %[1]q,
				"dependencies": {"leaf": "^2"}, "dist": {"integrity": "sha512-x", "tarball": %[1]q}}}}`, "https://store.example.com/blob?signature="+secret)
		case "example.com/npm/plain/-/plain-1.0.0.tgz Bearer " + secret, "store.example.com/blob?signature=" + secret + " ":
			_, _ = fmt.Fprint(w, "from ", r.Host)
		case "example.com/npm/cut Bearer " + secret:
			_, _ = fmt.Fprint(w, `{"versions": {"1.0.0": {}`)
		case "example.com/npm/locked Bearer " + secret:
			http.Error(w, secret, http.StatusUnauthorized)
		default:
			http.Error(w, secret, http.StatusNotFound)
		}
	})
	w.private("example.com", 443, server)
	w.private("scoped.example.com", 443, server)
	w.public("store.example.com", 443, server)
	config := Config{NPM: map[string]Registry{
		"":      {URL: "https://example.com/npm", Authorization: "Bearer " + secret, CABundle: bundle},
		"@corp": {URL: "https://scoped.example.com", Authorization: "Basic b3RoZXI=", CABundle: bundle},
	}}
	s, root := w.start(t, config), "http://"+npmHost
	for request, want := range map[string]string{
		"GET /plain?guest":                 `200 {"name":"plain","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"dependencies":{"leaf":"^2"},`,
		"GET /@corp%2fodd":                 `"tarball":"` + root + `/@corp/odd/-/odd-1.0.0.tgz","integrity":"sha512-x"`,
		"GET /plain/-/plain-1.0.0.tgz":     "200 from example.com",
		"GET /@corp/odd/-/odd-1.0.0.tgz":   "200 from store.example.com",
		"GET /@corp/odd/-/odd-2.0.0.tgz":   "404",
		"GET /missing":                     "404",
		"GET /cut":                         "502",
		"GET /locked":                      ".npmrc",
		"PUT /plain":                       "403",
		"GET /-/whoami":                    "403",
		"GET /%2e%2e":                      "403",
		"GET /plain/-/..%2f..%2fother.tgz": "403",
	} {
		method, path, _ := strings.Cut(request, " ")
		status, body := s.do(t, method, root+path, "Cookie", "guest")
		if got := fmt.Sprint(status, " ", body); !strings.Contains(got, want) || strings.Contains(got, secret) {
			t.Errorf("%s gave %s, want %s", request, got, want)
		}
	}
	if seen := fmt.Sprint(requests.take()); strings.Contains(seen, "guest") || strings.Contains(seen, "whoami") {
		t.Errorf("upstream saw %s", seen)
	}
	if status, _ := s.do(t, "GET", "http://example.com:443/npm/plain"); status != 403 {
		t.Errorf("asking the registry itself gave %d", status)
	}
	if status, _ := w.start(t, Config{}).do(t, "GET", root+"/plain"); status != 403 {
		t.Errorf("a proxy without npm gave %d", status)
	}
}

func TestRegistriesFromNPMsSettings(t *testing.T) {
	testenv.ForgetNPM(t)
	t.Setenv("TOKEN", secret)
	must(0, os.WriteFile(os.Getenv("NPM_CONFIG_USERCONFIG"), []byte(`registry = https://a.test/deep/npm/ ; ours
//a.test/:_authToken=shallow
//a.test/deep/:_authToken="${TOKEN}"
@b:registry=https://b.test
//b.test/:username=me
//b.test/:_password=cHc=
; @old:registry=https://old.test
@c:registry=https://me:pw@c.test
`), 0o600))(t)
	t.Chdir(t.TempDir())
	must(0, os.WriteFile("package.json", []byte("{}"), 0o600))(t)
	must(0, os.WriteFile(".npmrc", []byte("@project:registry=https://project.test"), 0o600))(t)
	want := map[string]Registry{
		"":   {URL: "https://a.test/deep/npm/", Authorization: "Bearer " + secret},
		"@b": {URL: "https://b.test", Authorization: "Basic bWU6cHc="},
		"@c": {URL: "https://me:pw@c.test"},
	}
	if got := must(askNPM())(t); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	t.Setenv("PATH", "")
	if _, err := askNPM(); err == nil || !strings.Contains(err.Error(), "install npm") {
		t.Errorf("a machine without npm gave %v", err)
	}
	t.Setenv("NPM_CONFIG_REGISTRY", "https://d.test")
	if got := must(askNPM())(t); got[""].URL != "https://d.test" {
		t.Errorf("the variable gave %v", got)
	}
}
