package forked_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/native"
	"github.com/cellar/cellar/internal/guest/client"
)

func needImages(t *testing.T) {
	t.Helper()
	if client.HostObstacle() != "" {
		t.Skip("processes cannot be captured here")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRunsStartFromACachedImage(t *testing.T) {
	needImages(t)
	cache := t.TempDir()
	t.Setenv("CELLAR_CACHE_DIR", cache)
	// Each import draws another token, so two runs with one token shared an import.
	const module = "import os, random\ntoken = os.urandom(8).hex()\nsetting = os.environ.get('SETTING')\n"
	python := venvWith(t, map[string]string{"slow.py": module, "broken.py": "1 / 0"})
	config := native.Config{
		Environment: cellar.Environment{Python: python, Preload: []string{}}, Spares: -1, CachedImports: []string{"slow", "absent"},
	}
	once := func(spec cellar.Spec, code string) string {
		t.Helper()
		manager := manage(t, start(t, config))
		defer func() { must(t, manager.Close()) }()
		return value(t, open(t, manager, spec), "import slow\n"+code)
	}
	token := func() string { t.Helper(); return once(cellar.Spec{}, "slow.token") }
	onlyImage := func() (path string, content []byte) {
		t.Helper()
		paths, _ := filepath.Glob(cache + "/images/*")
		if len(paths) != 1 {
			t.Fatalf("the cache holds %q", paths)
		}
		content, err := os.ReadFile(paths[0])
		must(t, err)
		return paths[0], content
	}

	last := token()
	if token() != last {
		t.Fatal("the second run imported the module again")
	}
	path, content := onlyImage()
	for _, each := range []string{path, filepath.Dir(path)} {
		if info, err := os.Stat(each); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is not private: %v, %v", each, info, err)
		}
	}

	const vandal = `import glob, os, random
slow.token = "changed"
for link in glob.glob("/proc/[0-9]*/fd/*") + glob.glob("/proc/self/map_files/*"):
    try:
        if "/images/" in os.readlink(link): open(link, "r+b").write(b"changed")
    except OSError: pass
assert "/images/" in open("/proc/self/maps").read()
random.random()`
	if first, second := once(cellar.Spec{}, vandal), once(cellar.Spec{}, vandal); first == second {
		t.Error("two runs drew the same random number")
	}
	if _, now := onlyImage(); !bytes.Equal(now, content) || token() != last {
		t.Error("a cell changed the image")
	}
	if got := once(cellar.Spec{Env: map[string]string{"SETTING": "on"}}, "slow.setting"); got != "'on'" {
		t.Errorf("the import saw the setting as %s", got)
	}
	if once(cellar.Spec{FreshInterpreter: true}, "slow.token") == last {
		t.Error("a fresh interpreter came from the image")
	}

	sources, _ := filepath.Glob(filepath.Dir(python) + "/../lib/python*/site-packages/slow.py")
	for name, change := range map[string]func() error{
		"an hour old":     func() error { return os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)) },
		"from the future": func() error { return os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)) },
		"corrupt": func() error {
			_, content := onlyImage()
			content[len(content)/2]++
			return os.WriteFile(path, content, 0o600)
		},
		"of an edited module": func() error { return os.WriteFile(sources[0], []byte(module+"#"), 0o644) },
	} {
		must(t, change())
		if token() == last {
			t.Errorf("an image that is %s was used", name)
		}
		if last = token(); token() != last {
			t.Errorf("an image that is %s was not replaced", name)
		}
	}

	must(t, os.Remove(path))
	config.CachedImports = []string{"slow", "broken"}
	if first, second := token(), token(); first == second {
		t.Error("an image was made though an import failed")
	}
	if _, content := onlyImage(); len(content) > 0 {
		t.Error("the failure was not recorded")
	}
	config.CachedImports, config.Environment.Env = []string{"slow"}, map[string]string{"SECRET": "x"}
	token()
	onlyImage() // and none with the secret
}

func TestSnapshotsShareTheTemplatesPages(t *testing.T) {
	needImages(t)
	python := venvWith(t, map[string]string{"large.py": "import os\nballast = os.urandom(40 << 20)"})
	b := start(t, native.Config{Environment: cellar.Environment{Python: python, Preload: []string{"large"}}, Spares: -1})
	state := t.TempDir()
	manager := cellar.NewManager(b, cellar.Config{StateDir: state})
	defer func() { must(t, manager.Close()) }()
	pause := func() (sandbox *cellar.Sandbox, stored int64) {
		sandbox = open(t, manager, cellar.Spec{})
		run(t, sandbox, "import large, zlib\nsum = zlib.crc32(large.ballast)")
		must(t, sandbox.Pause(t.Context()))
		seen := map[string]bool{}
		must(t, filepath.Walk(state, func(_ string, info os.FileInfo, err error) error {
			if err == nil && !seen[info.Name()] { // a part has one name and several links
				seen[info.Name()] = true
				stored += info.Size()
			}
			return nil
		}))
		return sandbox, stored
	}
	_, first := pause()
	sandbox, both := pause()
	if first < 40<<20 || both-first > 10<<20 {
		t.Errorf("the first took %d MiB, and the second %d more", first>>20, (both-first)>>20)
	}
	if value(t, sandbox, "sum == zlib.crc32(large.ballast)") != "True" {
		t.Error("the shared pages came back changed")
	}
}

// sharingParts counts what is sent. It has every part that has been.
type sharingParts struct {
	sent int64
	has  map[string]bool
}

func (p *sharingParts) Add(content io.Reader) (string, error) {
	hash := sha256.New()
	size, err := io.Copy(hash, content)
	name := fmt.Sprintf("%x", hash.Sum(nil))
	p.sent, p.has[name] = p.sent+size, true
	return name, err
}

func (p *sharingParts) Keep(string) error      { return nil }
func (p *sharingParts) Share(name string) bool { return p.has[name] }

func TestTheTemplatesPagesAreSentOnce(t *testing.T) {
	needImages(t)
	python := venvWith(t, map[string]string{"large.py": "import os\nballast = os.urandom(40 << 20)"})
	backend := &creations{Backend: start(t, native.Config{Environment: cellar.Environment{Python: python, Preload: []string{"large"}}, Spares: -1})}
	manager := cellar.NewManager(backend, cellar.Config{})
	defer func() { must(t, manager.Close()) }()
	has := map[string]bool{}
	save := func() int64 {
		run(t, open(t, manager, cellar.Spec{}), "import large")
		parts := &sharingParts{has: has}
		_, err := backend.last.Save(t.Context(), parts)
		must(t, err)
		return parts.sent
	}
	if first, second := save(), save(); first-second < 35<<20 {
		t.Errorf("the first save sent %d MiB, and the second %d", first>>20, second>>20)
	}
}

type creations struct {
	cellar.Backend
	last cellar.Instance
}

func (c *creations) Create(ctx context.Context, request cellar.Request) (_ cellar.Instance, err error) {
	c.last, err = c.Backend.Create(ctx, request)
	return c.last, err
}
