//go:build slow

package vm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestConformance(t *testing.T) {
	archive, _ := rig(t)
	newBackend := func(t *testing.T) cellar.Backend {
		return open(t, Config{Environment: cellar.Environment{Image: archive + ":" + testenv.BareImage}, Spares: -1})
	}
	cellartest.TestBackend(t, newBackend)
	cellartest.TestLanguages(t, newBackend, cellar.Bash) // the image has no other
}

func TestPackagesAreAddedOnceAndReadOnly(t *testing.T) {
	archive, k := rig(t)
	wheel := testenv.Wheel{Name: "greeter", Version: "1", Files: map[string]string{"greeter.py": "WORD = 'hello'"}}
	content := wheel.Bytes(t)
	index := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/greeter/":
			w.Header().Set("Content-Type", "text/html")
			_, _ = fmt.Fprintf(w, `<a href="/%s">%[1]s</a>`, wheel.Filename())
		case "/" + wheel.Filename():
			_, _ = w.Write(content)
		default:
			http.NotFound(w, r)
		}
	}))
	defer index.Close()
	testenv.ForgetIndexes(t)
	t.Setenv("PIP_INDEX_URL", index.URL)
	config := Config{Environment: cellar.Environment{Image: archive + ":" + testenv.BareImage, Packages: []string{"greeter"}}, Kernel: k.Path, Spares: -1}
	must(t, open(t, config).Close())
	index.Close()
	sandbox, err := manage(t, open(t, config)).Sandbox(t.Context(), "key")
	must(t, err)
	wantValue(t, sandbox, "import greeter, os\ngreeter.WORD, os.access(greeter.__file__, os.W_OK)", "('hello', False)")
}
