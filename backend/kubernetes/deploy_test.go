package kubernetes

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// serverKubeconfig points a server in a pod at the rig, as its service account.
const serverKubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "rig",
 "clusters": [{"name": "rig", "cluster": {"server": "https://192.0.2.1:6443", "certificate-authority": "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"}}],
 "users": [{"name": "rig", "user": {"tokenFile": "/var/run/secrets/kubernetes.io/serviceaccount/token"}}],
 "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}]}`

func loadServerImage(t *testing.T, name, sandboxes string) {
	folder := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s", "-o", folder+"/cellar", "../../cmd/cellar")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	binary, err := os.ReadFile(folder + "/cellar")
	must(t, err)
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	must(t, archive.AddFS(fstest.MapFS{"cellar": {Data: binary, Mode: 0o755}, "kubeconfig": {Data: []byte(serverKubeconfig), Mode: 0o644}}))
	must(t, archive.Close())
	must(t, os.WriteFile(filepath.Join(folder, "layer.tar"), layer.Bytes(), 0o600))
	_, err = rig("", "load", name, filepath.Join(folder, "layer.tar"), fmt.Sprintf(`{"Entrypoint": ["/cellar"], "Env": [
		"CELLAR_KUBECONFIG=/kubeconfig", "CELLAR_KUBE_NAMESPACE=%s", "CELLAR_KUBE_RESERVE=0.005", "CELLAR_SPARES=1"]}`, sandboxes))
	must(t, err)
}

// server is a replica of the Deployment, as a client sees it.
type server struct {
	t        *testing.T
	pod, url string
}

func forwardTo(n *namespace, t *testing.T, pod string) server {
	command := exec.CommandContext(t.Context(), rigScript, "kubectl", "--namespace", n.name, "port-forward", "--address", "127.0.0.1", pod, ":8700")
	output, err := command.StdoutPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() { _ = command.Wait() })
	line, err := bufio.NewReader(output).ReadString('\n')
	must(t, err)
	return server{t, pod, "http://" + regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line)}
}

func (s server) post(path, accept string, body map[string]any) *http.Response {
	s.t.Helper()
	encoded, _ := json.Marshal(body)
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, s.url+"/v1/sandboxes"+path, bytes.NewReader(encoded))
	must(s.t, err)
	request.Host = "cellar.cellar:8700"
	request.Header = http.Header{"Authorization": {"Bearer a-token-for-the-test"}, "Content-Type": {"application/json"}, "Accept": {accept}}
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	if response.StatusCode >= 300 {
		problem, _ := io.ReadAll(response.Body)
		s.t.Fatalf("%s: %s", response.Status, problem)
	}
	return response
}

func (s server) ask(path string, body map[string]any, reply any) {
	s.t.Helper()
	response := s.post(path, "application/json", body)
	defer func() { _ = response.Body.Close() }()
	must(s.t, json.NewDecoder(response.Body).Decode(reply))
}

// converse is a turn of the conversation, which knows only its key.
func (s server) converse(code, want string) (id string) {
	s.t.Helper()
	var sandbox struct{ ID string }
	var result cellar.Result
	s.ask("", map[string]any{"key": "conversation"}, &sandbox)
	s.ask("/"+sandbox.ID+"/run", map[string]any{"code": code}, &result)
	if result.Status != cellar.StatusOK || result.State != cellar.StateKept || result.Text != want {
		s.t.Fatalf("%s: want %q, got %+v", code, want, result)
	}
	return sandbox.ID
}

func TestTheDeploymentSurvivesAKilledServer(t *testing.T) {
	t.Parallel()
	sandboxes := newNamespace(t)
	servers := &namespace{t: t, name: sandboxes.name + "-servers"}
	image := "cellar.test/cellar:" + sandboxes.name
	loadServerImage(t, image, sandboxes.name)
	_, err := rig(readManifest(t, "server.yaml",
		"registry.example/cellar:1", image, "registry.example/cellar-sandbox:1", testenv.BareImage,
		"namespace: cellar-sandboxes", "namespace: "+sandboxes.name,
		"namespace: cellar", "namespace: "+servers.name, "Namespace\nmetadata:\n  name: cellar", "Namespace\nmetadata:\n  name: "+servers.name,
	), "kubectl", "apply", "--server-side", "--validate=strict", "-f", "-")
	must(t, err)
	t.Cleanup(func() { servers.kubectl("delete", "namespace", servers.name, "--wait=false") })
	servers.kubectl("create", "secret", "generic", "cellar", "--from-literal", "token=a-token-for-the-test")
	servers.kubectl("rollout", "status", "deployment/cellar", "--timeout", "5m")
	pods := strings.Fields(servers.kubectl("get", "pods", "-o", "name"))
	if len(pods) != 2 {
		t.Fatalf("the replicas are %v", pods)
	}
	first, second := forwardTo(servers, t, pods[0]), forwardTo(servers, t, pods[1])

	id := first.converse("turns = ['first']", "")
	stream := first.post("/"+id+"/run", "text/event-stream", map[string]any{
		"code": "import time\nturns.append('cut short')\nprint('begun', flush=True)\ntime.sleep(600)",
	})
	defer func() { _ = stream.Body.Close() }()
	for lines := bufio.NewScanner(stream.Body); !strings.Contains(lines.Text(), "begun"); {
		if !lines.Scan() {
			t.Fatal("the cell never began")
		}
	}
	_, err = rig("", "kill", servers.kubectl("get", first.pod, "-o", "jsonpath={.status.containerStatuses[0].containerID}"))
	must(t, err)
	second.converse("turns.append('second')\nturns", "['first', 'cut short', 'second']")

	eventually(t, "the killed server to be back", func() bool {
		status := servers.kubectl("get", first.pod, "-o", "jsonpath={.status.containerStatuses[0]['restartCount','ready']}")
		return slices.Equal(strings.Fields(status), []string{"1", "true"})
	})
	forwardTo(servers, t, first.pod).converse("len(turns)", "3")

	account := "system:serviceaccount:" + servers.name + ":cellar"
	for question, want := range map[string]string{
		"create pods -n " + sandboxes.name: "yes", "get secrets -n " + sandboxes.name: "no", "create pods -n " + servers.name: "no",
	} {
		if got, _ := rig("", append([]string{"kubectl", "auth", "can-i", "--as", account}, strings.Fields(question)...)...); got != want {
			t.Errorf("may the server %s? %q", question, got)
		}
	}
	if policy := sandboxes.kubectl("get", "networkpolicy", "deny-all", "-o", "jsonpath={.spec}"); policy != `{"podSelector":{},"policyTypes":["Ingress","Egress"]}` {
		t.Errorf("the policy is %s", policy)
	}
}
