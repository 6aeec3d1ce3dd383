package cellartest

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cellar/cellar"
)

// site is a loopback server that counts its requests. The suite reaches for no other address.
type site struct {
	*httptest.Server
	address  string
	requests atomic.Int64
}

func newSite(t *testing.T, start func(http.Handler) *httptest.Server) *site {
	s := &site{}
	s.Server = start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		switch r.URL.Path {
		case "/redirect":
			http.Redirect(w, r, r.URL.RawQuery, http.StatusFound)
		case "/endless":
			_, _ = io.Copy(w, noise(1<<40))
		case "/large":
			_, _ = io.Copy(w, noise(16<<20))
		default:
			size, _ := io.Copy(io.Discard, r.Body)
			_, _ = fmt.Fprintf(w, "%s %d", r.Method, size)
		}
	}))
	s.address = s.Listener.Addr().String()
	t.Cleanup(s.Close)
	return s
}

func fetch(url string) string {
	return fmt.Sprintf("import urllib.request\nurllib.request.urlopen(%q, timeout=30).read()", url)
}

func allowing(sites ...*site) cellar.Spec {
	var spec cellar.Spec
	for _, site := range sites {
		spec.Network.AllowPrivate = append(spec.Network.AllowPrivate, site.address)
	}
	return spec
}

func wantRefusal(t *testing.T, result *cellar.Result, site *site, host string) {
	t.Helper()
	if result.Status != cellar.StatusError || site.requests.Load() != 0 || !strings.Contains(result.Hint, host) {
		t.Errorf("want %s refused by name; it had %d requests, and the result is %s", host, site.requests.Load(), summarize(result))
	}
}

func (s *suite) testNetwork(t *testing.T) {
	network := features{cellar.FeatureState, cellar.FeatureNetwork}
	s.test(t, "network/there is none by default", features{cellar.FeatureIsolation}, func(t *testing.T) {
		site := newSite(t, httptest.NewServer)
		if wantStatus(t, s.once(t, cellar.Spec{}, fetch(site.URL)), cellar.StatusError); site.requests.Load() != 0 {
			t.Error("the host's server was reached")
		}
	})
	s.test(t, "network/ordinary clients reach a listed host", network, func(t *testing.T) {
		plain, secure := newSite(t, httptest.NewServer), newSite(t, httptest.NewTLSServer)
		sandbox := s.open(t, allowing(plain, secure))
		wantValue(t, sandbox, fetch(plain.URL), "b'GET 0'")
		wantValue(t, sandbox, fmt.Sprintf("urllib.request.urlopen(%q, data=bytes(3_000_000)).read()", plain.URL), "b'POST 3000000'")
		certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})
		wantValue(t, sandbox, fmt.Sprintf("import ssl\ntrust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)\ntrust.load_verify_locations(cadata=%q)\n"+
			"len(urllib.request.urlopen(%q, context=trust).read()) >> 20", certificate, secure.URL+"/large"), "16")
		wantValue(t, sandbox, fmt.Sprintf("import subprocess, sys\nsubprocess.call([sys.executable, '-c', %q])", fetch(plain.URL)), "0")
		wantValue(t, sandbox, fmt.Sprintf("import concurrent.futures\nwith concurrent.futures.ThreadPoolExecutor(8) as pool:\n"+
			"    bodies = set(pool.map(lambda _: urllib.request.urlopen(%q).read(), range(40)))\nbodies", plain.URL), "{b'GET 0'}")
	})
	s.test(t, "network/another port is refused by name, after a redirect too", network, func(t *testing.T) {
		listed, other := newSite(t, httptest.NewServer), newSite(t, httptest.NewServer)
		sandbox := s.open(t, allowing(listed))
		for _, url := range []string{other.URL, "https://" + other.address, listed.URL + "/redirect?" + other.URL} {
			wantRefusal(t, run(t, sandbox, fetch(url)), other, other.address)
		}
		if result := run(t, sandbox, fetch(listed.URL)); result.Status != cellar.StatusOK || result.Hint != "" {
			t.Errorf("the cell after a refusal gave %s", summarize(result))
		}
	})
	s.test(t, "network/allowing every name does not allow loopback", network, func(t *testing.T) {
		site := newSite(t, httptest.NewServer)
		byName := strings.Replace(site.address, "127.0.0.1", "localhost", 1)
		sandbox := s.open(t, cellar.Spec{Network: cellar.Network{Allow: []string{"*", byName}}})
		for _, address := range []string{site.address, byName} {
			// Asked directly, since a client may keep the sandbox's own loopback off the proxy.
			code := fmt.Sprintf("import http.client, os, urllib.parse\nproxy = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ['HTTPS_PROXY']).netloc)\n"+
				"proxy.set_tunnel(%q)\nproxy.request('GET', '/')\nproxy.getresponse()", address)
			wantRefusal(t, run(t, sandbox, code), site, address)
		}
	})
	s.test(t, "network/a download does not hold up output", network, func(t *testing.T) {
		site := newSite(t, httptest.NewServer)
		sandbox := s.open(t, allowing(site))
		wantValue(t, sandbox, fmt.Sprintf("import urllib.request\nstalled = urllib.request.urlopen(%q)\nlen(stalled.read(1 << 20))", site.URL+"/endless"), "1048576")
		if result := run(t, sandbox, "print('o' * 500_000)"); len(result.Stdout) != 500_001 {
			t.Errorf("got %s", summarize(result))
		}
		wantValue(t, sandbox, "len(stalled.read(1 << 20))", "1048576")
	})
}
