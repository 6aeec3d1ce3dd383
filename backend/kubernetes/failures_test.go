package kubernetes

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestAFullQuotaIsReportedAndStopsNothingElse(t *testing.T) {
	t.Parallel()
	n := newNamespace(t, `pods: "100"`, `pods: "1"`)
	manager := n.replica()
	first := open(t, manager, "first", cellar.Spec{})
	wantValue(t, first, "kept = 1", "")
	_, err := manager.Sandbox(t.Context(), "second")
	wantError(t, err, cellar.ErrFull, "quota", "limited: pods=1")
	wantError(t, first.Reset(t.Context()), cellar.ErrFull, "quota")

	restarted := n.replica(func(c *Config) { c.Spares = 1 })
	must(t, restarted.Warm(t.Context(), cellar.Spec{}))
	wantValue(t, open(t, restarted, "first", cellar.Spec{}), "kept", "1")
	must(t, restarted.Close())

	must(t, first.Close())
	eventually(t, "the quota to have room", func() bool {
		_, err = manager.Sandbox(t.Context(), "second")
		return !errors.Is(err, cellar.ErrFull)
	})
	must(t, err)
}

func TestAPodThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	for want, change := range map[string]func(*Config){
		// The rig's own loopback, where nothing listens.
		"cannot pull the image 127.0.0.1:1/absent:1": func(c *Config) { c.Environment.Image = "127.0.0.1:1/absent:1" },
		"the image has no python3":                   func(c *Config) { c.Environment.Image = "cellar.test/pause:test" },
		"cannot preload absent":                      func(c *Config) { c.Environment.Preload = []string{"absent"} },
		`RuntimeClass "absent" not found`:            func(c *Config) { c.RuntimeClass = "absent" },
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			_, err := n.replica(change).Sandbox(t.Context(), "key")
			wantError(t, err, nil, want)
			if left := n.kubectl("get", "pods,leases", "-o", "name"); left != "" {
				t.Errorf("the failure left %s", left)
			}
		})
	}
}

func TestAClusterWithNoRoomSaysSo(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	manager := n.replica(func(c *Config) { c.Reserve, c.StartTimeout = 1, 3*time.Second })
	var err error
	eventually(t, "the scheduler to answer in time", func() bool {
		_, _, err = manager.Open(t.Context(), "", cellar.Spec{Limits: cellar.Limits{CPUs: 4096}})
		return errors.Is(err, cellar.ErrFull)
	})
	wantError(t, err, cellar.ErrFull, "no node has room", "Insufficient cpu")
}

func TestMissingAccessNamesItsFix(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	config := n.config()
	config.Kubeconfig = kubeconfigAs(t, "stranger", "")
	_, err := New(t.Context(), config)
	wantError(t, err, nil, `"stranger" cannot list`, "sandboxes.yaml")

	_, err = n.replica(func(c *Config) { c.Kubeconfig, c.Namespace = rigKubeconfig(t), "absent" }).Sandbox(t.Context(), "key")
	wantError(t, err, nil, "no namespace absent")

	manager := n.replica()
	n.kubectl("patch", "role", "cellar", "--type", "json", "--patch", `[{"op": "remove", "path": "/rules/1"}]`)
	_, err = manager.Sandbox(t.Context(), "key")
	wantError(t, err, nil, "pods/exec", "sandboxes.yaml")
}

func TestBadConfigurationsAreRefused(t *testing.T) {
	t.Parallel()
	empty := filepath.Join(t.TempDir(), "empty")
	must(t, os.WriteFile(empty, nil, 0o600))
	for want, change := range map[string]func(*Config){
		"needs an image":                      func(c *Config) { c.Environment.Image = "" },
		"cannot build a Dockerfile":           func(c *Config) { c.Environment.Dockerfile = "." },
		`"data": unsupported`:                 func(c *Config) { c.Environments = map[string]cellar.Environment{"data": {Packages: []string{"a"}}} },
		"cannot preload":                      func(c *Config) { c.Environment.Preload = []string{"a b"} },
		"cannot be a namespace":               func(c *Config) { c.Namespace = "../other" },
		"cannot reserve NaN":                  func(c *Config) { c.Reserve = math.NaN() },
		"start timeout":                       func(c *Config) { c.StartTimeout = time.Hour },
		"cannot read the kubeconfig":          func(c *Config) { c.Kubeconfig += ".absent" },
		"no Kubernetes cluster is configured": func(*Config) {},
	} {
		config := Config{Kubeconfig: empty, Environment: cellar.Environment{Image: testenv.BareImage}}
		change(&config)
		_, err := New(t.Context(), config)
		wantError(t, err, nil, want)
	}
}
