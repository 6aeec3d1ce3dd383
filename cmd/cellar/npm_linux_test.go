package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestNPMReachesTheHostsRegistryOnlyWhenAllowed(t *testing.T) {
	testenv.NeedNamespaces(t)
	testenv.ForgetNPM(t)
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	noError(t, files.AddFS(fstest.MapFS{
		"package/package.json": {Mode: 0o644, Data: []byte(`{"name": "@made/up", "version": "1.0.0", "main": "five.js"}`)},
		"package/five.js":      {Mode: 0o644, Data: []byte("module.exports = 5")},
	}))
	noError(t, files.Close())
	noError(t, zipped.Close())
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer registry-token":
			w.WriteHeader(http.StatusUnauthorized)
		case strings.HasSuffix(r.URL.Path, ".tgz"):
			_, _ = w.Write(archive.Bytes())
		default:
			_, _ = fmt.Fprintf(w, `{"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
				{"name": "@made/up", "version": "1.0.0", "dist": {"tarball": "http://%s/@made/up/-/up-1.0.0.tgz"}}}}`, r.Host)
		}
	}))
	defer registry.Close()
	settings := fmt.Appendf(nil, "registry=%s\n//%s/:_authToken=registry-token\n", registry.URL, registry.Listener.Addr())
	noError(t, os.WriteFile(os.Getenv("NPM_CONFIG_USERCONFIG"), settings, 0o600))

	// Without the flag there is no route out, and a name under .invalid is nobody's.
	complete(t, program(t, "run", "--language", "bash", "-c", "npm install --registry http://registry.invalid @made/up")).exits(1, "--allow-npm")
	ended := complete(t, program(t, "run", "--allow-npm", "--language", "js",
		"-c", "require('child_process').execSync('npm install @made/up; env; cat package-lock.json', {stdio: 'inherit'})",
		"-c", "import five from '@made/up'; console.log('got', five)")).exits(0)
	if hasParts(t, ended.stdout, "got 5", "lockfileVersion"); strings.Contains(ended.stdout+ended.stderr, "registry-token") || strings.Contains(ended.stdout, ".tgz") {
		t.Errorf("the token reached the sandbox, or the lock file has a link: %s", ended.stdout)
	}
}
