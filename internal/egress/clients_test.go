//go:build unix

package egress

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cellar/cellar/internal/python/pyenv"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// pythonWithPip returns a command that runs code with pip importable.
func pythonWithPip(t *testing.T, code string) []string {
	env := must(pyenv.Resolve(t.Context(), pyenv.Request{Python: testenv.Python(t)}))(t)
	if !env.Has("pip") && env.PipWheel == "" {
		testenv.Unavailable(t, "%s has no pip", env.Executable)
	}
	path := strings.Join(append(env.SiteDirs, env.PipWheel), ":")
	return []string{env.Executable, "-I", "-S", "-c", "import sys; sys.path += sys.argv.pop(1).split(':')\n" + code, path}
}

func TestRealClients(t *testing.T) {
	for name, command := range map[string]func(t *testing.T, bundle string) []string{
		"urllib": func(t *testing.T, bundle string) []string {
			return append(pythonWithPip(t, "import ssl, urllib.request as u\n"+
				"print(u.urlopen(sys.argv[2], context=ssl.create_default_context(cafile=sys.argv[1])).read().decode())"), bundle)
		},
		"requests": func(t *testing.T, bundle string) []string {
			return append(pythonWithPip(t, "from pip._vendor import requests; print(requests.get(sys.argv[2], verify=sys.argv[1]).text)"), bundle)
		},
		"curl": func(t *testing.T, bundle string) []string {
			if _, err := exec.LookPath("curl"); err != nil {
				testenv.Unavailable(t, "%v", err)
			}
			return []string{"curl", "-sS", "--cacert", bundle}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var w world
			secure, bundle := serveTLS(t, hello)
			plain := serveHTTP(t, hello)
			w.public("a.example.com", 443, secure)
			w.public("a.example.com", 80, plain)
			_, port, _ := net.SplitHostPort(plain.Addr().String())
			w.private("localhost", uint16(plain.Addr().(*net.TCPAddr).Port), plain)
			client := command(t, bundle)
			fetch := func(s *sandbox, url, want string, proxied bool) {
				t.Helper()
				output, _ := s.run(t, append(slices.Clone(client), url)...)
				if !strings.Contains(output, want) || (len(w.dials.take()) > 0) != proxied {
					t.Errorf("%s: want %q, with a dial by the proxy: %v; got\n%s", url, want, proxied, output)
				}
			}

			s := w.start(t, Config{Allow: []string{"a.example.com"}})
			fetch(s, "http://a.example.com/", "hello from a.example.com", true)
			fetch(s, "https://a.example.com/", "hello from a.example.com", true)
			fetch(s, "https://b.example.com/", map[bool]string{true: "403", false: "--allow-net b.example.com"}[name == "curl"], false)
			w.wantRefusal(t, "b.example.com")
			fetch(s, "http://localhost:"+port, "hello from localhost", false)

			s = w.start(t, Config{AllowPrivate: []string{"localhost:" + port}})
			fetch(s, "http://localhost:"+port, "hello from localhost", true)
			fetch(s, "http://127.0.0.1:"+port, "hello from 127.0.0.1", false)
		})
	}
}

func TestRealInstallers(t *testing.T) {
	for _, name := range []string{"pip/html", "pip/json", "uv/html", "uv/json"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			installer, format, _ := strings.Cut(name, "/")
			command := append(pythonWithPip(t, "import runpy; runpy.run_module('pip', run_name='__main__')"), "install")
			if installer == "uv" {
				command = []string{testenv.UV(t), "pip", "install", "--python", command[0]}
			}
			c := newCompany(t, format)
			if format == "json" { // as an extra index, behind one that has nothing
				c.public("empty.test", 80, serveHTTP(t, http.NotFound))
				c.index.URLs = append([]string{"http://empty.test/simple/"}, c.index.URLs...)
			}
			target := t.TempDir()
			output, err := c.start(t, Config{Index: &c.index}).run(t, append(command, "--target", target, "top")...)
			if err != nil || strings.Contains(output, secret) {
				t.Fatalf("%v\n%s", err, output)
			}
			if got := string(must(os.ReadFile(filepath.Join(target, "leaf.py")))(t)); got != "answer = 42\n" {
				t.Errorf("leaf.py holds %q", got)
			}
			if refusals := c.refusals.take(); len(refusals) > 0 {
				t.Errorf("an ordinary install was refused %q", refusals)
			}
		})
	}
}
