//go:build unix

package pyenv

import (
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// These tests only read settings: no name in them is looked up.

func TestIndexFromPipsSettings(t *testing.T) {
	env := isolate(t)
	useInstaller(t, "pip")
	if got := must(env.Index(t.Context()))(t); len(got.URLs) != 1 || !strings.HasPrefix(got.URLs[0], "https://") {
		t.Errorf("by default: %+v", got)
	}

	dir := t.TempDir()
	t.Setenv("PIP_CONFIG_FILE", write(t, filepath.Join(dir, "pip.conf"), `[global]
index-url = https://loses.test/simple
cert = /certs/ca.pem
trusted-host = b.test:8443
[install]
extra-index-url =
    https://a.test/simple
    https://b.test:8443/simple
`))
	t.Setenv("PIP_INDEX_URL", "https://me:pw@wins.test/simple")
	t.Setenv("NETRC", write(t, filepath.Join(dir, "netrc"), "machine a.test login ann password p@ss/\n"))
	want := Index{[]string{"https://me:pw@wins.test/simple", "https://ann:p%40ss%2F@a.test/simple", "https://b.test:8443/simple"}, "/certs/ca.pem", []string{"b.test:8443"}}
	if got := must(env.Index(t.Context()))(t); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}

	t.Setenv("PIP_NO_INDEX", "1")
	_, err := env.Index(t.Context())
	wantError(t, err, "no-index")
	write(t, filepath.Join(dir, "pip.conf"), "not a section\n")
	_, err = env.Index(t.Context())
	wantError(t, err, "pip cannot read its settings", "pip.conf")
}

func TestIndexFromAVenvsPipConf(t *testing.T) {
	python, _ := newVenv(t, isolate(t))
	write(t, filepath.Join(python, "..", "..", "pip.conf"), "[global]\nindex-url = https://venv.test/simple\n")
	must(0, os.Unsetenv("PIP_CONFIG_FILE"))(t)
	useInstaller(t, "pip")
	if got := must(must(Resolve(t.Context(), Request{Python: python}))(t).Index(t.Context()))(t); got.URLs[0] != "https://venv.test/simple" {
		t.Errorf("got %+v", got)
	}
}

func TestIndexFromUVsSettings(t *testing.T) {
	env := isolate(t)
	useInstaller(t, "uv")
	withoutPip := *env
	withoutPip.python.Sites, withoutPip.python.WheelDirs, withoutPip.python.venv = nil, nil, ""
	if pip, uv := must(env.Index(t.Context()))(t), must(withoutPip.Index(t.Context()))(t); !slices.Equal(pip.URLs, uv.URLs) {
		t.Errorf("by default, pip says %v and uv %v", pip.URLs, uv.URLs)
	}

	write(t, filepath.Join(os.Getenv("XDG_CONFIG_HOME"), "uv", "uv.toml"), `
allow-insecure-host = ["https://extra.test"]
index = [
  { name = "my-corp", url = "https://corp.test/simple", default = true },
  { url = "https://extra.test/simple" },
  { name = "pinned", url = "https://pinned.test/simple", explicit = true },
]`)
	t.Setenv("UV_INDEX_MY_CORP_USERNAME", "me")
	t.Setenv("UV_INDEX_MY_CORP_PASSWORD", "p/w")
	t.Setenv("UV_INDEX", "first=https://first.test/simple")
	t.Setenv("PIP_INDEX_URL", "https://loses.test/simple")
	want := Index{[]string{"https://me:p%2Fw@corp.test/simple", "https://first.test/simple", "https://extra.test/simple"}, "", []string{"extra.test"}}
	for _, env := range []*Env{env, &withoutPip} {
		if got := must(env.Index(t.Context()))(t); !reflect.DeepEqual(got, want) {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func TestBuildUsesExtraIndexesAndLinksWithCredentials(t *testing.T) {
	withEachInstaller(t, func(t *testing.T, r *rig) {
		r.publish(t, module("top", "1.0", "local"))
		r.intercept(func(request *http.Request) {
			if _, password, _ := request.BasicAuth(); password != "pw" || strings.HasPrefix(request.URL.Path, "/empty/") {
				request.URL.Path = "/nothing"
			}
		})
		local, links := module("local", "1.0"), t.TempDir()
		write(t, filepath.Join(links, local.Filename()), string(local.Bytes(t)))
		t.Setenv("PIP_FIND_LINKS", links+" "+links+"/missing")
		t.Setenv("PIP_INDEX_URL", r.server.URL+"/empty")
		t.Setenv("PIP_EXTRA_INDEX_URL", strings.Replace(r.server.URL, "//", "//me:pw@", 1)+"/simple")
		if got := must(r.resolve(t, "top"))(t).Distributions(); !slices.Equal(got, []string{"local==1.0", "top==1.0"}) {
			t.Errorf("distributions = %v", got)
		}
	})
}
