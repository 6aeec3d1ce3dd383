package kubernetes

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"sync"
	"sync/atomic"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/cellar/cellar"
)

// replicaBehind returns a manager whose creates and patches go to meddle, which may pass them on to the API server.
func (n *namespace) replicaBehind(meddle func(w http.ResponseWriter, r *http.Request, apiServer http.Handler)) *cellar.Manager {
	n.t.Helper()
	user, err := connect(n.config())
	must(n.t, err)
	target, err := url.Parse(user.config.Host)
	must(n.t, err)
	apiServer := httputil.NewSingleHostReverseProxy(target)
	user.config.NextProtos = []string{"http/1.1"} // exec upgrades its connection
	apiServer.Transport, err = rest.TransportFor(user.config)
	must(n.t, err)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPatch || r.Method == http.MethodPost && path.Base(r.URL.Path) != "exec" {
			meddle(w, r, apiServer)
		} else {
			apiServer.ServeHTTP(w, r)
		}
	}))
	n.t.Cleanup(front.Close)
	return n.replica(func(c *Config) { c.Kubeconfig = kubeconfigAs(n.t, "tester", front.URL) })
}

func refuse(w http.ResponseWriter, why *apierrors.StatusError) {
	status := why.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = json.NewEncoder(w).Encode(status)
}

func TestALostRaceForTheQuotaIsTriedAgain(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	var refused sync.Map
	var always atomic.Bool
	manager := n.replicaBehind(func(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
		if _, again := refused.LoadOrStore(r.URL.Path, true); again && !always.Load() {
			apiServer.ServeHTTP(w, r)
			return
		}
		refuse(w, apierrors.NewConflict(schema.GroupResource{Resource: "resourcequotas"}, "sandboxes", errors.New("the object has been modified")))
	})
	wantValue(t, open(t, manager, "first", cellar.Spec{}), "6 * 7", "42")

	always.Store(true)
	_, err := manager.Sandbox(t.Context(), "second")
	wantError(t, err, cellar.ErrFull, "changing the quota", "try again")
	if pods := n.podNames(); len(pods) != 1 {
		t.Errorf("one sandbox has the pods %v", pods)
	}
}

func TestACreateThatTimesOutOnceStoredIsNotTakenForARival(t *testing.T) {
	t.Parallel()
	for _, resource := range []string{"pods", "leases"} {
		t.Run(resource, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			var timedOut atomic.Bool
			manager := n.replicaBehind(func(w http.ResponseWriter, r *http.Request, apiServer http.Handler) {
				if path.Base(r.URL.Path) != resource || timedOut.Swap(true) {
					apiServer.ServeHTTP(w, r)
					return
				}
				apiServer.ServeHTTP(httptest.NewRecorder(), r)
				w.Header().Set("Retry-After", "0")
				refuse(w, apierrors.NewServerTimeout(schema.GroupResource{Resource: resource}, "create", 0))
			})
			sandbox, created, err := manager.Open(t.Context(), "key", cellar.Spec{})
			must(t, err)
			if !created || !timedOut.Load() {
				t.Errorf("created: %v; a request timed out: %v", created, timedOut.Load())
			}
			wantValue(t, sandbox, "6 * 7", "42")
			if pods := n.podNames(); len(pods) != 1 || pods[0] != n.podOf(sandbox) {
				t.Errorf("the sandbox has the pods %v", pods)
			}
		})
	}
}
