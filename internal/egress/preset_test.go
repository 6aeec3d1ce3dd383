package egress

import (
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellar/cellar/internal/testing/testenv"
)

const (
	secret     = "s3cret"
	presetRoot = "http://" + presetHost
)

// serveTLS returns a server for example.com and its subdomains, and the CA file that trusts it.
func serveTLS(t *testing.T, handler http.HandlerFunc) (net.Listener, string) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = silent()
	server.StartTLS()
	t.Cleanup(server.Close)
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	must(0, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))(t)
	return server.Listener, bundle
}

// company is a private index with a password and a token in its path. It holds
// "leaf" itself; "top" is on a public file host, which redirects to a store.
type company struct {
	world
	index    Index
	requests journal
}

func newCompany(t *testing.T, format string) *company {
	c := &company{}
	wheels := map[string]testenv.Wheel{
		"top":  {Name: "top", Version: "1.0+x", Requires: []string{"leaf"}, Files: map[string]string{"top.py": "from leaf import answer\n"}},
		"leaf": {Name: "leaf", Version: "2.0", Files: map[string]string{"leaf.py": "answer = 42\n"}},
	}
	top, leaf := wheels["top"], wheels["leaf"]
	files := map[string][]byte{top.Filename(): top.Bytes(t), top.Filename() + ".metadata": []byte(top.Metadata()), leaf.Filename(): leaf.Bytes(t)}
	links := map[string]string{
		"top":  "https://files.example.com/" + strings.ReplaceAll(top.Filename(), "+", "%2B") + "?signature=" + secret,
		"leaf": "../../files/" + leaf.Filename(),
	}
	server, bundle := serveTLS(t, func(w http.ResponseWriter, r *http.Request) {
		c.requests.add(fmt.Sprint(r.Method, " ", r.Host, r.RequestURI, " ", r.Header))
		name := path.Base(r.URL.Path)
		_, password, _ := r.BasicAuth()
		wheel, isProject := wheels[name]
		hash := sha256.Sum256(files[wheel.Filename()])
		switch {
		case r.Host == "files.example.com" && r.URL.RawQuery == "signature="+secret:
			http.Redirect(w, r, "https://store.example.com"+r.URL.Path, http.StatusFound)
		case r.Host != "store.example.com" && password != secret:
			http.Error(w, "log in", http.StatusUnauthorized)
		case files[name] != nil:
			http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(files[name]))
		case !isProject:
			http.Error(w, "nothing at "+r.URL.Path, http.StatusNotFound)
		case format == "json" && strings.Contains(r.Header.Get("Accept"), jsonType):
			w.Header().Set("Content-Type", jsonType)
			_, _ = fmt.Fprintf(w, `{"meta": {"api-version": "1.0", "tracks": [%[1]q]}, "name": %[2]q, "files": [{"filename": %[3]q, "url": %[1]q, "provenance": %[1]q,
				"hashes": {"sha256": "%[4]x"}, "requires-python": ">=3", "core-metadata": %[5]v}]}`, links[name], name, wheel.Filename(), hash, name == "top")
		default:
			w.Header().Set("Content-Type", "text/html")
			_, _ = fmt.Fprintf(w, `<h1>%s</h1><a href="../">up</a><A HREF='%s#sha256=%x' data-provenance="%[2]s" data-requires-python="&gt;=3" %[4]s>%[2]s</A>`,
				r.URL.Path, links[name], hash, map[string]string{"top": "data-core-metadata=true"}[name])
		}
	})
	c.private("example.com", 443, server)
	c.public("files.example.com", 443, server)
	c.public("store.example.com", 443, server)
	c.index = Index{URLs: []string{"https://me:" + secret + "@example.com/" + secret + "/simple"}, CABundle: bundle}
	return c
}

var presetLink = regexp.MustCompile(presetRoot + `[^"#]+`)

func (s *sandbox) linkOf(t *testing.T, project string, headers ...string) string {
	t.Helper()
	status, page := s.do(t, "GET", presetRoot+"/0/simple/"+project+"/", headers...)
	links := presetLink.FindAllString(page, -1)
	if status != 200 || len(links) != 1 || strings.Contains(page, secret) || strings.Contains(page, "example.com") {
		t.Fatalf("%d %s", status, page)
	}
	return links[0]
}

func TestCredentialsGoOnlyToTheirOrigin(t *testing.T) {
	c := newCompany(t, "json")
	s := c.start(t, Config{Index: &c.index})
	for _, accept := range []string{jsonType, "text/html"} {
		for _, project := range []string{"top", "leaf"} {
			if status, body := s.do(t, "GET", s.linkOf(t, project, "Accept", accept)+"?guest", "Range", "bytes=0-1", "Cookie", "guest"); status != 206 || body != "PK" {
				t.Errorf("%s: %d %q", project, status, body)
			}
		}
	}
	if _, body := s.do(t, "GET", s.linkOf(t, "top")+".metadata"); !strings.Contains(body, "Requires-Dist: leaf") {
		t.Errorf("metadata: %s", body)
	}
	if status, body := s.do(t, "GET", presetRoot+"/0/simple/missing/?guest"); status != 404 || strings.Contains(body, secret) {
		t.Errorf("a missing project: %d %s", status, body)
	}
	for _, request := range c.requests.take() {
		toIndex := strings.HasPrefix(request, "GET example.com/")
		if strings.Contains(request, "Authorization") != toIndex || strings.Contains(request, "Referer") || strings.Contains(request, "guest") {
			t.Errorf("upstream saw %s", request)
		}
	}
	if env := fmt.Sprint(s.proxy.Env("http://127.0.0.1:3128")); strings.Contains(env, secret) || strings.Contains(env, "example.com") || strings.Contains(env, "ca.pem") {
		t.Errorf("the sandbox's variables are %s", env)
	}
}

func TestCredentialsStayWithTheirSchemeAndPort(t *testing.T) {
	var w world
	var seen journal
	hops := []string{"https://example.com/1", "https://example.com:8443/2", "http://example.com/3", "https://a.example.com/4", "https://EXAMPLE.com:443/5"}
	handler := func(w http.ResponseWriter, r *http.Request) {
		seen.add(fmt.Sprint(r.Header.Get("Authorization") != ""))
		if hop := slices.IndexFunc(hops, func(hop string) bool { return strings.HasSuffix(hop, r.URL.Path) }); hop+1 < len(hops) {
			http.Redirect(w, r, hops[hop+1], http.StatusFound)
		}
	}
	server, bundle := serveTLS(t, handler)
	w.public("example.com", 443, server)
	w.public("example.com", 8443, server)
	w.public("a.example.com", 443, server)
	w.public("example.com", 80, serveHTTP(t, handler))
	w.start(t, Config{Index: &Index{URLs: []string{"https://token@example.com"}, CABundle: bundle}}).do(t, "GET", presetRoot+"/0/simple/x/")
	if got := strings.Join(seen.take(), " "); got != "true true false false false true" {
		t.Errorf("hops with credentials: %s", got)
	}
}

func TestPresetAllowsNothingElse(t *testing.T) {
	c := newCompany(t, "html")
	c.index.URLs = append(c.index.URLs, "https://second.example.com/simple")
	s := c.start(t, Config{Index: &c.index})
	link := s.linkOf(t, "top")
	foreign := c.start(t, Config{Index: &c.index}).linkOf(t, "top")
	c.requests.take()

	for _, target := range []string{
		foreign, strings.Replace(link, "/0/", "/1/", 1), strings.Replace(link, "/files/", "/files/AAAA", 1), link + ".asc", link + ".metadata.metadata",
		presetRoot + "/0/simple/", presetRoot + "/0/simple/../", presetRoot + "/0/simple/%2e%2e/", presetRoot + "/0/simple/a%2Fb/", presetRoot + "/0/simple/a%3Fb/",
		presetRoot + "/0/simple/top/1.0/", presetRoot + "/2/simple/top/", presetRoot + "/-1/simple/top/", "http://files.example.com/",
	} {
		if status, _ := s.do(t, "GET", target); status != 403 {
			t.Errorf("%s: %d", target, status)
		}
	}
	for _, target := range []string{"example.com:443", "files.example.com:443", presetHost + ":80"} {
		if got := s.send(t, connectTo(target)).status; got[:3] != "403" {
			t.Errorf("CONNECT %s: %s", target, got)
		}
	}
	c.refusals.take()
	for _, method := range []string{"POST", "PUT", "DELETE"} {
		s.do(t, method, link)
		c.wantRefusal(t, "read-only")
	}
	if requests := c.requests.take(); len(requests) > 0 {
		t.Errorf("upstream saw %q", requests)
	}
	if status, _ := s.do(t, "HEAD", link); status != 200 {
		t.Errorf("control: %d", status)
	}

	// That the preset may reach a private index does not let the guest do so itself.
	if got := c.start(t, Config{Allow: []string{"*"}, Index: &c.index}).send(t, connectTo("example.com:443")).status; got[:3] != "403" {
		t.Errorf("CONNECT to the index: %s", got)
	}
}

func TestLinkedHostsAreVetted(t *testing.T) {
	var w world
	w.private("inner.test", 80, serveHTTP(t, hello))
	w.public("index.test", 80, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		switch path.Base(r.URL.Path) {
		case "linked":
			_, _ = fmt.Fprint(w, `<base href="http://inner.test/files/"><a href="x.whl">x</a><a href="file:///etc/x.whl">x</a>`)
		case "redirected":
			_, _ = fmt.Fprint(w, `<a href="/x.whl">x</a>`)
		default:
			http.Redirect(w, r, "http://inner.test/x.whl", http.StatusFound)
		}
	}))
	index := &Index{URLs: []string{"http://index.test/"}}
	for _, project := range []string{"linked", "redirected"} {
		s := w.start(t, Config{Index: index})
		if status, _ := s.do(t, "GET", s.linkOf(t, project)); status != 403 {
			t.Errorf("%s: %d", project, status)
		}
		w.wantRefusal(t, "--allow-private inner.test:80")
		s = w.start(t, Config{Index: index, AllowPrivate: []string{"inner.test:80"}})
		if _, body := s.do(t, "GET", s.linkOf(t, project)); body != "hello from inner.test" {
			t.Errorf("control for %s: %s", project, body)
		}
	}
}

func TestAPrivateMirrorMayServeFilesUnderASecondName(t *testing.T) {
	var w world
	mirror := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "index.test" {
			hello(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/html")
		_, _ = fmt.Fprintf(w, `<a href="http://%s/x.whl">x</a>`, strings.ReplaceAll(path.Base(r.URL.Path), "-", ".test:"))
	})
	address := w.private("index.test", 80, mirror)
	w.place("files.test", netip.AddrPortFrom(address, 80), mirror)
	w.place("files.test", netip.AddrPortFrom(address, 81), mirror)
	w.private("other.test", 80, mirror)
	s := w.start(t, Config{Index: &Index{URLs: []string{"http://index.test/"}}})
	for project, want := range map[string]int{"files-80": 200, "files-81": 403, "other-80": 403} {
		if status, body := s.do(t, "GET", s.linkOf(t, project)); status != want {
			t.Errorf("%s: %d %s", project, status, body)
		}
	}
	if status, _ := s.do(t, "GET", "http://files.test/x.whl"); status != 403 {
		t.Errorf("the sandbox reached the mirror directly: %d", status)
	}
}

func TestIndexCertificatesAndPasswords(t *testing.T) {
	c := newCompany(t, "html")
	urls, bundle := c.index.URLs, c.index.CABundle
	for _, test := range []struct {
		index Index
		want  string
	}{
		{Index{urls, "", nil}, "certificate is not trusted"},
		{Index{urls, "", []string{"other.test", "example.com:8443"}}, "certificate is not trusted"},
		{Index{urls, "", []string{"example.com"}}, "leaf-2.0"},
		{Index{urls, filepath.Dir(bundle), nil}, "leaf-2.0"},
		{Index{urls, t.TempDir(), nil}, "no readable certificate"},
		{Index{[]string{"https://me:wrong@example.com/simple"}, bundle, nil}, "did not accept the host's credentials"},
	} {
		if _, body := c.start(t, Config{Index: &test.index}).do(t, "GET", presetRoot+"/0/simple/leaf/"); !strings.Contains(body, test.want) || strings.Contains(body, secret) {
			t.Errorf("%+v: %s", test.index, body)
		}
	}
	for cause, index := range map[string]Index{
		"no package index": {},
		"percent-encode":   {URLs: []string{"https://me:" + secret + "%zz@example.com/"}},
		"http or https":    {URLs: []string{"file:///wheels"}},
		"CA bundle":        {URLs: urls, CABundle: bundle + ".missing"},
		"trusted host":     {URLs: urls, TrustedHosts: []string{"a b"}},
	} {
		if _, err := New(Config{Index: &index}); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) {
			t.Errorf("err = %v, want %q", err, cause)
		}
	}
}

func TestBrokenIndexes(t *testing.T) {
	var w world
	w.public("index.test", 80, serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		switch path.Base(r.URL.Path) {
		case "loop":
			http.Redirect(w, r, r.URL.Path, http.StatusFound)
		case "ftp":
			http.Redirect(w, r, "ftp://index.test/", http.StatusFound)
		case "huge":
			_, _ = w.Write(make([]byte, maxPageSize+1))
		case "api":
			w.Header().Set("Content-Type", "application/json")
		case "garbled":
			w.Header().Set("Content-Type", jsonType)
		case "cut":
			_, _ = fmt.Fprint(w, `<a href="/cut.whl">x</a>`)
		case "cut.whl":
			_, _ = w.Write(make([]byte, 64<<10))
			panic(http.ErrAbortHandler)
		}
	}))
	s := w.start(t, Config{Index: &Index{URLs: []string{"http://index.test/"}}})
	for project, cause := range map[string]string{"loop": "more than 10 times", "ftp": "not a valid http", "huge": "32 MiB", "api": "not a page", "garbled": "not valid JSON"} {
		if status, body := s.do(t, "GET", presetRoot+"/0/simple/"+project+"/"); status != 502 || !strings.Contains(body, cause) {
			t.Errorf("%s: %d %s", project, status, body)
		}
	}
	response := must(s.client.Get(s.linkOf(t, "cut")))(t)
	defer func() { _ = response.Body.Close() }()
	if _, err := io.ReadAll(response.Body); err == nil {
		t.Error("half a file passes for a whole one")
	}
}
