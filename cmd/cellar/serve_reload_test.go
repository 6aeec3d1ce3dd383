//go:build !slim && unix

package main

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/trial"
)

// placeCertificate writes a new certificate with its key, and returns a client that trusts only that.
func placeCertificate(t *testing.T, path string) *http.Client {
	public, private, err := ed25519.GenerateKey(nil)
	noError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	signed, err := x509.CreateCertificate(nil, template, template, public, private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	noError(t, err, keyErr)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	placeFile(t, path, string(text))
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(text)
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}}}
}

func TestServeReloadsTokensTenantsAndItsCertificate(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	both, config := filepath.Join(folder, "both.pem"), placeFile(t, filepath.Join(folder, "cellar.toml"), "[tenants.ann]\ntoken_file = 'ann'\n")
	placeFile(t, filepath.Join(folder, "ann"), "old")
	first := placeCertificate(t, both)
	s := startServing(t, serveProgram(t, "--tls-cert", both, "--tls-key", both, "--config", config, "--memory-budget", "4GiB"))
	s.url, s.client = s.printed("Listening on "), first
	s.post("old", "/v1/sandboxes", `{"key":"k"}`, 201)
	takes := func(token string) bool {
		request, _ := http.NewRequest(http.MethodGet, s.url+"/v1/info", nil)
		request.Header.Set("Authorization", "Bearer "+token)
		response, err := s.client.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == 200
	}

	placeFile(t, config, "[tenants.ann\n") // which leaves the tenants as they are
	s.client = placeCertificate(t, both)
	noError(t, s.cmd.Process.Signal(syscall.SIGHUP))
	trial.Eventually(t, "it has the new certificate", func() bool { return takes("old") })

	placeFile(t, filepath.Join(folder, "ann"), "new")
	placeFile(t, config, "[tenants.ann]\ntoken_file = 'ann'\n[tenants.bob]\ntoken = 'bob'\nmemory = '1GiB'\n")
	trial.Eventually(t, "it has the new tenant, without a signal", func() bool { return takes("bob") })
	s.send(http.MethodGet, "bob", "/v1/usage", "", 200, `"share_bytes":1073741824`)
	s.post("new", "/v1/sandboxes", `{"key":"k"}`, 200)
	s.post("old", "/v1/sandboxes", "", 401)

	placeFile(t, filepath.Join(folder, "ann"), "")
	trial.Eventually(t, "an empty file revokes its token", func() bool { return !takes("new") })
	placeFile(t, filepath.Join(folder, "ann"), "newest")
	trial.Eventually(t, "the tenant is back", func() bool { return takes("newest") })
	s.post("newest", "/v1/sandboxes", `{"key":"k"}`, 200)
}

func TestTheWorkspaceCommandFindsAServersWorkspaces(t *testing.T) {
	dir := t.TempDir()
	manager := cellar.NewManager(&cellartest.Fake{}, cellar.Config{WorkspaceDir: dir})
	for tenant, flags := range map[string][]string{"default": nil, "ann": {"--tenant", "ann"}} {
		path, err := manager.Tenant(tenant, 0).WorkspacePath("key")
		noError(t, err, os.Mkdir(path, 0o700))
		for _, verb := range []string{"path", "remove"} {
			hasParts(t, invoke(t, &cellartest.Fake{}, "", append([]string{"workspace", verb, "key", "--workspace-dir", dir}, flags...)...).exits(0).stdout, path)
		}
		if trial.Exists(path) {
			t.Errorf("%s is still there", path)
		}
	}
}
