package kubernetes

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/spares"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const (
	rigScript = "../../scripts/rig-kubernetes"
	patience  = 2 * time.Minute
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // most of a test is waiting for the kubelet
	os.Exit(m.Run())
}

// rigKubeconfig names the only cluster that tests may use.
func rigKubeconfig(t testing.TB) string {
	t.Helper()
	path := os.Getenv("CELLAR_TEST_KUBECONFIG")
	if path == "" {
		testenv.Unavailable(t, "there is no test cluster: run the tests under `scripts/rig-kubernetes run`")
	}
	return path
}

func rig(input string, arguments ...string) (string, error) {
	command := exec.Command(rigScript, arguments...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(input), &stderr
	output, err := command.Output()
	if err != nil {
		err = errors.New(strings.Join(arguments, " ") + ": " + stderr.String())
	}
	return strings.TrimSpace(string(output)), err
}

// namespace is a copy of deploy/kubernetes/sandboxes.yaml, with a user who has only its Role.
type namespace struct {
	t          testing.TB
	name       string
	kubeconfig string
	admin      *cluster
}

func readManifest(t testing.TB, name string, replacements ...string) string {
	t.Helper()
	content, err := os.ReadFile("../../deploy/kubernetes/" + name)
	must(t, err)
	return strings.NewReplacer(replacements...).Replace(string(content))
}

func newNamespace(t testing.TB, replacements ...string) *namespace {
	t.Helper()
	n := &namespace{t: t, name: "test-" + strings.ToLower(rand.Text()[:8])}
	var err error
	n.admin, err = connect(Config{Kubeconfig: rigKubeconfig(t), Namespace: n.name})
	must(t, err)
	n.apply(readManifest(t, "sandboxes.yaml", append(replacements, "cellar-sandboxes", n.name)...) + `
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: tester},
 roleRef: {kind: Role, name: cellar}, subjects: [{kind: User, name: tester}]}`)
	t.Cleanup(func() { n.kubectl("delete", "namespace", n.name, "--wait=false") })
	n.kubeconfig = kubeconfigAs(t, "tester", "")

	user, err := connect(Config{Kubeconfig: n.kubeconfig, Namespace: n.name})
	must(t, err)
	trial := (&backend{environments: map[string]cellar.Environment{"": {Image: testenv.BareImage}}}).manifest("trial", spares.Shape{})
	eventually(t, "the namespace to admit pods", func() bool {
		return user.pods.change(t.Context(), user.pods.request("POST").Param("dryRun", "All").Body(trial)) == nil
	})
	return n
}

// kubeconfigAs writes the rig's kubeconfig for another user and, if given, another way to the server.
func kubeconfigAs(t testing.TB, user, server string) string {
	t.Helper()
	file, err := clientcmd.LoadFromFile(rigKubeconfig(t))
	must(t, err)
	file.AuthInfos["rig"].Impersonate = user
	if server != "" {
		file.Clusters["rig"].Server = server
	}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*file, path))
	return path
}

func (n *namespace) apply(manifest string) {
	n.t.Helper()
	_, err := rig(manifest, "kubectl", "--namespace", n.name, "apply", "--server-side", "--validate=strict", "-f", "-")
	must(n.t, err)
}

func (n *namespace) kubectl(arguments ...string) string {
	n.t.Helper()
	output, err := rig("", append([]string{"kubectl", "--namespace", n.name}, arguments...)...)
	must(n.t, err)
	return output
}

func (n *namespace) config() Config {
	return Config{Kubeconfig: n.kubeconfig, Namespace: n.name, Environment: cellar.Environment{Image: testenv.BareImage}, Spares: -1, Reserve: 0.005}
}

func (n *namespace) backend(changes ...func(*Config)) *backend {
	n.t.Helper()
	config := n.config()
	for _, change := range changes {
		change(&config)
	}
	made, err := New(n.t.Context(), config)
	must(n.t, err)
	made.(*backend).network.decided = true // or the probe's pods would be counted with the test's
	return made.(*backend)
}

// replica returns a manager that shares nothing with any other but the cluster.
func (n *namespace) replica(changes ...func(*Config)) *cellar.Manager {
	n.t.Helper()
	manager := cellar.NewManager(n.backend(changes...), cellar.Config{})
	n.t.Cleanup(func() { must(n.t, manager.Close()) })
	return manager
}

func (n *namespace) podNames() []string {
	n.t.Helper()
	pods, err := n.admin.pods.listMetadata(n.t.Context(), metav1.ListOptions{})
	must(n.t, err)
	var names []string
	for _, pod := range pods.Items {
		names = append(names, pod.Name)
	}
	return names
}

func (n *namespace) podOf(sandbox *cellar.Sandbox) string {
	n.t.Helper()
	records, _, err := n.admin.listRecords(n.t.Context(), labelID+"="+sandbox.ID())
	if len(records) != 1 {
		n.t.Fatalf("the sandbox has %d records: %v", len(records), err)
	}
	return records[0].pod
}

func open(t testing.TB, manager *cellar.Manager, key string, spec cellar.Spec) *cellar.Sandbox {
	t.Helper()
	sandbox, _, err := manager.Open(t.Context(), key, spec)
	must(t, err)
	return sandbox
}

func run(t testing.TB, sandbox *cellar.Sandbox, code string, options ...cellar.Option) *cellar.Result {
	t.Helper()
	result, err := sandbox.Run(t.Context(), code, options...)
	must(t, err)
	return result
}

func wantValue(t testing.TB, sandbox *cellar.Sandbox, code, text string) {
	t.Helper()
	if result := run(t, sandbox, code); result.Status != cellar.StatusOK || result.Text != text {
		t.Fatalf("%s: want %q, got %+v (%+v)", code, text, result, result.Error)
	}
}

// sleepThen runs a long cell, and calls act once it has begun.
func sleepThen(t testing.TB, sandbox *cellar.Sandbox, act func()) *cellar.Result {
	t.Helper()
	begun, announce := context.WithCancel(t.Context())
	var result *cellar.Result
	failed := make(chan error, 1)
	go func() {
		defer announce()
		var err error
		result, err = sandbox.Run(t.Context(), "import time\nprint('begun', flush=True)\ntime.sleep(600)",
			cellar.WithTimeout(patience), cellar.WithOutput(func(cellar.Output) { announce() }))
		failed <- err
	}()
	<-begun.Done()
	act()
	must(t, <-failed)
	return result
}

func wantError(t testing.TB, err, kind error, parts ...string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) {
		t.Fatalf("want the error %v with %q, got %v", kind, parts, err)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("want %q in: %v", part, err)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}
