//go:build unix

package docker

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestFindEngine(t *testing.T) {
	id := fmt.Sprintf("%x", sha256.Sum256([]byte("colima")))
	folder := folderOf(t, map[string]string{
		"config.json":                        `{"currentContext": "colima"}`,
		"contexts/meta/" + id + "/meta.json": `{"Endpoints": {"docker": {"Host": "unix:///context"}}}`,
		"podman.sock":                        "",
	})
	t.Setenv("DOCKER_CONFIG", folder)
	t.Setenv("DOCKER_HOST", "unix:///docker")
	t.Setenv("CONTAINER_HOST", "unix:///podman")
	t.Setenv("DOCKER_CONTEXT", "")
	want := func(given, host string) {
		t.Helper()
		if found, err := findEngine(given, []string{folder + "/docker.sock", folder + "/podman.sock"}); err != nil || found.host != host {
			t.Errorf("found %+v (%v), want %s", found, err, host)
		}
	}
	want("unix:///given", "unix:///given")
	want("", "unix:///docker")
	t.Setenv("DOCKER_HOST", "")
	want("", "unix:///podman")
	t.Setenv("CONTAINER_HOST", "")
	want("", "unix:///context")
	t.Setenv("DOCKER_CONTEXT", "default")
	want("", "unix://"+folder+"/podman.sock")
	t.Setenv("DOCKER_CONTEXT", "deleted")
	_, err := findEngine("", nil)
	wantMessage(t, err, `context "deleted"`)
}

func TestUnreachableEngine(t *testing.T) {
	folder := folderOf(t, map[string]string{"dead": ""})
	for host, want := range map[string]string{
		"unix://" + folder + "/absent": "there is no such socket",
		"unix://" + folder + "/dead":   "cannot reach a container engine",
		"ssh://builder.invalid":        "ssh -L",
	} {
		_, err := New(t.Context(), Config{Host: host})
		wantMessage(t, err, host, want)
	}
}

func TestAPasswordInTheEnginesAddressIsNotShown(t *testing.T) {
	_, err := New(t.Context(), Config{Host: "ssh://core:hush@builder.invalid/run/podman.sock"})
	if wantMessage(t, err, "builder.invalid"); strings.Contains(fmt.Sprint(err), "hush") {
		t.Errorf("got %v", err)
	}
}

func TestTLSVerifyAloneUsesTheUsualCertificates(t *testing.T) {
	engine := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Api-Version", "1.41")
		_, _ = io.WriteString(w, `{"OSType": "linux"}`)
	}))
	defer engine.Close()
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: engine.Certificate().Raw})
	t.Setenv("DOCKER_TLS_VERIFY", "1")
	t.Setenv("DOCKER_CERT_PATH", "")
	t.Setenv("DOCKER_CONFIG", folderOf(t, map[string]string{"ca.pem": string(authority)}))
	host := "tcp://" + engine.Listener.Addr().String()
	reached, err := reach(t.Context(), host)
	must(t, err)
	must(t, reached.Close())

	t.Setenv("DOCKER_CONFIG", t.TempDir())
	_, err = reach(t.Context(), host)
	wantMessage(t, err, "certificate")
}

// A relay from loopback stands for an engine on another machine.
func TestEngineOverTCP(t *testing.T) {
	config := targets["runc"].config(t, testenv.BareImage)
	socket := strings.TrimPrefix(config.Host, "unix://")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			if far, err := net.Dial("unix", socket); err == nil {
				go relay(near, far)
				go relay(far, near)
			}
		}
	}()
	config.Host = "tcp://" + listener.Addr().String()
	wantPrinted(t, manage(t, open(t, config)), "print(6 * 7)", "42")
}
