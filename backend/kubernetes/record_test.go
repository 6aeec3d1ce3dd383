package kubernetes

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/cellar/cellar"
)

// sampleLease stands for what running clusters hold, so its file must never change.
func sampleLease(t *testing.T) *coordinationv1.Lease {
	sample, err := os.ReadFile("testdata/lease-1.json")
	must(t, err)
	lease := &coordinationv1.Lease{}
	must(t, json.Unmarshal(sample, lease))
	return lease
}

func TestALeaseOfVersion1IsRead(t *testing.T) {
	lease := sampleLease(t)
	r, err := decodeRecord(lease)
	must(t, err)
	want := &record{
		Version: 1, ID: "abc123", Key: "chat-1", Tenant: "acme", Environment: "data", Python: "python3.12", Metadata: map[string]string{"user": "7"},
		Limits: limits{
			Timeout: time.Minute, ShellTimeout: 2 * time.Minute, TTL: 30 * time.Minute, MaxLife: time.Hour,
			Memory: 2 << 30, Disk: 1 << 30, Processes: 256, CPUs: 0.5, Code: 4 << 20, Output: 1 << 20, Displays: 32 << 20, FileContents: 16 << 20,
		},
		Network:   cellar.Network{Allow: []string{"example.com"}, AllowPrivate: []string{"db:5432"}, PackageIndex: true, Only: true},
		Functions: []declaration{{"price", "In euros.", json.RawMessage(`{"type":"object"}`)}},
		Variables: []string{"TOKEN"}, NoRecovery: true, Fresh: true, Ending: &ending{Expired: true, OutOfMemory: true, Message: "it ended"},
		pod: "cellar-pod", created: lease.Spec.AcquireTime.Time, used: lease.Spec.RenewTime.Time, stored: lease.ObjectMeta,
	}
	if !reflect.DeepEqual(r, want) {
		t.Errorf("got %+v", r)
	}
	for label, value := range map[string]string{labelManager: "cellar", labelID: r.ID, labelTenant: digest(r.Tenant), labelEnded: "1796119500"} {
		if lease.Labels[label] != value {
			t.Errorf("the label %s=%s would not find the sample", label, value)
		}
	}
}

func standIn(t *testing.T, handler http.HandlerFunc) *cluster {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", server.URL), 0o600))
	cluster, err := connect(Config{Kubeconfig: kubeconfig, Namespace: "n"})
	must(t, err)
	return cluster
}

// In a rolling upgrade, the old replicas meet the new ones' sandboxes.
func TestALaterReleasesSandboxIsLeftAlone(t *testing.T) {
	lease := sampleLease(t)
	lease.Annotations[recordAnnotation] = `{"version": 3, "limits": "of another form"}`
	encoded, err := json.Marshal(lease)
	must(t, err)
	removed := make(chan string, 10)
	cluster := standIn(t, func(w http.ResponseWriter, request *http.Request) {
		const metadata = `{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList", "items": [%s]}`
		const pod = `{"metadata": {"name": %q, "labels": {"cellar/sandbox": "x"}}}`
		w.Header().Set("Content-Type", "application/json")
		switch name := path.Base(request.URL.Path); {
		case request.Method == http.MethodDelete:
			removed <- name
		case name == "pods":
			_, _ = fmt.Fprintf(w, metadata, fmt.Sprintf(pod+","+pod, "cellar-pod", "orphan"))
		case name == lease.Name:
			_, _ = w.Write(encoded)
		case strings.Contains(request.Header.Get("Accept"), "Metadata"):
			_, _ = fmt.Fprintf(w, metadata, "")
		default:
			_, _ = fmt.Fprintf(w, `{"apiVersion": "coordination.k8s.io/v1", "kind": "LeaseList", "items": [%s]}`, encoded)
		}
	})

	must(t, cluster.sweep(t.Context(), time.Now()))
	if len(removed) != 1 || <-removed != "orphan" {
		t.Error("the sweep must remove the pod that has no lease, and no other")
	}
	_, _, err = (&backend{cluster: cluster}).Find(t.Context(), cellar.Request{ID: "abc123", Tenant: "acme"})
	wantError(t, err, nil, "upgrade this replica")
}
