package kubernetes

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func TestEachReplicaHasASecretsValueFromItsOwnSettings(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%.3s", strings.ToUpper(r.Header.Get("Key"))) // the proxy would mask the whole
	}))
	defer site.Close()
	hosts := []string{site.Listener.Addr().String()}
	replica := func(value string) *cellar.Manager {
		spec := cellar.Spec{Network: cellar.Network{AllowPrivate: hosts}, Secrets: []cellar.Secret{{Name: "KEY", Value: value, Hosts: hosts}}}
		return n.keeper(cellar.Config{Spec: spec})
	}
	send := fmt.Sprintf("import os, urllib.request as u\nu.urlopen(u.Request(%q, headers={'Key': os.environ['KEY']})).read()", site.URL)

	first := replica("first-value")
	shared := open(t, first, "shared", cellar.Spec{})
	own := open(t, first, "own", cellar.Spec{Secrets: []cellar.Secret{{Name: "KEY", Value: "own-value", Hosts: hosts}}})
	wantValue(t, shared, send, "b'FIR'")
	wantValue(t, own, send, "b'OWN'")
	wantValue(t, shared, "os.remove(os.environ['SSL_CERT_FILE'])", "") // both replicas have this process's authority
	if stored := n.kubectl("get", "pods,leases", "-o", "json"); strings.Contains(stored, "first-value") || strings.Contains(stored, "own-value") || !strings.Contains(stored, "KEY") {
		t.Error("the cluster should hold a secret's name and not its value")
	}
	must(t, first.Close())

	second := replica("second-value")
	shared, own = open(t, second, "shared", cellar.Spec{}), open(t, second, "own", cellar.Spec{})
	wantValue(t, shared, "os.path.exists(os.environ['SSL_CERT_FILE'])", "True")
	wantValue(t, shared, send, "b'SEC'")
	if result := run(t, own, send); result.Error == nil || !strings.Contains(result.Error.Message, "403") {
		t.Errorf("a secret that this replica lacks gave %+v", result)
	}
	must(t, shared.Pause(t.Context()))
	wantValue(t, shared, send, "b'SEC'")
}

func TestReplicasShareAPreviewAndAForkDoesNot(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	made := open(t, n.keeper(cellar.Config{}), "key", cellar.Spec{})
	preview, err := made.CreatePreview(t.Context(), 8000, "python3 -m http.server -b 127.0.0.1 8000", 0)
	must(t, err)
	forks, err := made.Fork(t.Context(), 1)
	must(t, err)
	_, err = forks[0].Preview(t.Context(), preview.ID)
	wantError(t, err, cellar.ErrNoPreview)

	must(t, made.Pause(t.Context()))
	found := open(t, n.keeper(cellar.Config{}), "key", cellar.Spec{})
	preview, err = found.Preview(t.Context(), preview.ID)
	must(t, err)
	conn, err := found.DialPreview(t.Context(), preview)
	must(t, err)
	must(t, conn.Close())
	must(t, found.RevokePreview(t.Context(), preview.ID))
	_, err = made.Preview(t.Context(), preview.ID)
	wantError(t, err, cellar.ErrNoPreview)
}

func TestEveryReplicaFollowsAChangeOfNetwork(t *testing.T) {
	t.Parallel()
	n := newKeptNamespace(t)
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer site.Close()
	address := site.Listener.Addr().String()
	made := open(t, n.keeper(cellar.Config{}), "key", cellar.Spec{Env: map[string]string{"GIVEN": "1"}})
	found := open(t, n.keeper(cellar.Config{}), "key", cellar.Spec{})
	connect := fmt.Sprintf(`import os, socket
held = socket.create_connection(('127.0.0.1', int(os.environ['HTTP_PROXY'].rpartition(':')[2])), 30)
held.sendall(b'CONNECT %s HTTP/1.1\r\nHost: x\r\n\r\n')
held.recv(4096).split()[1], os.environ['GIVEN']`, address)

	must(t, found.SetNetwork(t.Context(), cellar.Network{AllowPrivate: []string{address}}))
	wantValue(t, made, connect, "(b'200', '1')")
	must(t, found.SetNetwork(t.Context(), cellar.Network{}))
	wantValue(t, found, "held.recv(1)", "b''") // the other replica's connection is cut
	wantValue(t, made, connect, "(b'403', '1')")

	must(t, open(t, n.keeper(cellar.Config{}), "key", cellar.Spec{}).SetNetwork(t.Context(), cellar.Network{})) // it has never had a proxy
	must(t, made.SetNetwork(t.Context(), cellar.Network{AllowPrivate: []string{address}}))
	wantValue(t, made, connect, "(b'200', '1')")
	must(t, made.Pause(t.Context()))
	wantValue(t, found, connect, "(b'200', '1')")
	must(t, found.SetSecrets(t.Context(), nil))
	secrets := []cellar.Secret{{Name: "KEY", Value: "own-value", Hosts: []string{address}}}
	wantError(t, found.SetSecrets(t.Context(), secrets), cellar.ErrUnsupported)
	wantError(t, open(t, n.keeper(cellar.Config{}), "own", cellar.Spec{Secrets: secrets}).SetSecrets(t.Context(), nil), cellar.ErrUnsupported)
}
