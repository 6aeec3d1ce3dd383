package cellartest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cellar/cellar"
)

// echoSite answers with the Authorization that it got, and remembers the last.
func echoSite(t *testing.T, start func(http.Handler) *httptest.Server) (*site, func() string) {
	var got atomic.Value
	got.Store("")
	s := &site{}
	s.Server = start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		got.Store(r.Header.Get("Authorization"))
		_, _ = fmt.Fprint(w, got.Load())
	}))
	s.address = s.Listener.Addr().String()
	t.Cleanup(s.Close)
	return s, func() string { return got.Load().(string) }
}

func sendKey(url string) string {
	return fmt.Sprintf("import os, urllib.request as u\nu.build_opener().open(u.Request(%q, headers={'Authorization': os.environ['KEY']})).read()", url)
}

func (s *suite) testSecrets(t *testing.T) {
	needs := features{cellar.FeatureState, cellar.FeatureShell, cellar.FeatureNetwork, cellar.FeatureSecrets}
	s.test(t, "secrets/reach their host, and nothing else", needs, func(t *testing.T) {
		const value = "the-real-value"
		own, ownGot := echoSite(t, httptest.NewServer)
		other, otherGot := echoSite(t, httptest.NewServer)
		untrusted, untrustedGot := echoSite(t, httptest.NewTLSServer)
		spec := allowing(own, other, untrusted)
		spec.Secrets = []cellar.Secret{{Name: "KEY", Value: value, Hosts: []string{own.address, untrusted.address}}}
		sandbox := s.open(t, spec)
		wantValue(t, sandbox, sendKey(own.URL), "b'**************'")
		wantStatus(t, run(t, sandbox, sendKey(other.URL)), cellar.StatusOK)
		// This answer comes inside TLS, so the client has trusted the proxy.
		wantException(t, run(t, sandbox, sendKey(untrusted.URL)), "HTTPError", "502")
		if ownGot() != value || !strings.Contains(otherGot(), "placeholder") || untrustedGot() != "" {
			t.Errorf("its host got %q, another %q, and one that cannot be verified %q", ownGot(), otherGot(), untrustedGot())
		}
		result, err := sandbox.Shell(t.Context(), "env; cat /proc/[0-9]*/environ")
		must(t, err)
		if strings.Contains(result.Stdout, value) || !strings.Contains(result.Stdout, "KEY=") {
			t.Errorf("the variables are %s", result.Stdout)
		}
	})
	if s.outlives { // each process has a proxy of its own, which new secrets would not reach
		return
	}
	s.test(t, "secrets/a live sandbox's network can change", needs, func(t *testing.T) {
		site, got := echoSite(t, httptest.NewServer)
		sandbox := s.open(t, cellar.Spec{Env: map[string]string{"GIVEN": "1"}})
		wantValue(t, sandbox, "import os; os.environ['GIVEN'] = '2'", "")
		must(t, sandbox.SetNetwork(t.Context(), allowing(site).Network))
		for _, value := range []string{"first", "second"} {
			must(t, sandbox.SetSecrets(t.Context(), []cellar.Secret{{Name: "KEY", Value: value, Hosts: []string{site.address}}}))
			if value == "second" && s.has(cellar.FeatureSnapshots) {
				must(t, sandbox.Pause(t.Context()))
			}
			if wantStatus(t, run(t, sandbox, sendKey(site.URL)), cellar.StatusOK); got() != value {
				t.Errorf("the host got %q, want %q", got(), value)
			}
		}
		must(t, sandbox.SetNetwork(t.Context(), allowing(newSite(t, httptest.NewServer)).Network))
		wantException(t, run(t, sandbox, sendKey(site.URL)), "HTTPError", "403")
		wantValue(t, sandbox, "os.environ['GIVEN']", "'2'")
	})
}
