package docker

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/moby/moby/client"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/python/prefix"
	"github.com/cellar/cellar/internal/testing/testenv"
)

const fromBare = "FROM " + testenv.BareImage + "\n"

func folderOf(t *testing.T, files map[string]string) string {
	folder := t.TempDir()
	for name, content := range files {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o644))
	}
	return folder
}

// prepareWith returns what a new back end reported while it got its image ready.
func prepareWith(t *testing.T, config Config, environment cellar.Environment) (*cellar.Manager, string, error) {
	var progress strings.Builder
	config.Environment, config.Progress = environment, &progress
	b, err := New(t.Context(), config)
	if err != nil {
		return nil, progress.String(), err
	}
	return manage(t, b.(*backend)), progress.String(), nil
}

// serveRegistry serves one new image, which has no Python, as ADDRESS/empty.
func serveRegistry(t *testing.T) string {
	var layer, zipped bytes.Buffer
	archive := tar.NewWriter(&layer)
	must(t, errors.Join(archive.WriteHeader(&tar.Header{Name: rand.Text(), Mode: 0o644}), archive.Close()))
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write(layer.Bytes())
	must(t, errors.Join(err, zipper.Close()))
	digest := func(content string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(content))) }
	blobs := map[string]string{}
	add := func(kind, content string) string {
		blobs[digest(content)] = content
		return fmt.Sprintf(`{"mediaType":"application/vnd.docker.%s","size":%d,"digest":%q}`, kind, len(content), digest(content))
	}
	const manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":[%q]}}`, goruntime.GOARCH, digest(layer.String()))
	manifest := fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":%s,"layers":[%s]}`,
		manifestType, add("container.image.v1+json", config), add("image.rootfs.diff.tar.gzip", zipped.String()))
	blobs["latest"], blobs[digest(manifest)] = manifest, manifest

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, known := blobs[path.Base(r.URL.Path)]
		switch {
		case r.URL.Path == "/v2/":
		case known && strings.HasPrefix(r.URL.Path, "/v2/empty/"):
			w.Header().Set("Content-Type", manifestType)
			w.Header().Set("Docker-Content-Digest", digest(content))
			_, _ = w.Write([]byte(content))
		default:
			http.Error(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`, http.StatusNotFound)
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestPull(t *testing.T) {
	config, registry := targets["runc"].config(t, ""), serveRegistry(t)
	_, progress, err := prepareWith(t, config, cellar.Environment{Image: registry + "/empty"})
	if must(t, err); !strings.Contains(progress, "Pulling "+registry) || !strings.Contains(progress, "Pull complete") {
		t.Errorf("the pull showed %q", progress)
	}
	manager, progress, err := prepareWith(t, config, cellar.Environment{Image: registry + "/empty"})
	if must(t, err); progress != "" {
		t.Errorf("an image that is there showed %q", progress)
	}
	_, err = manager.RunOnce(t.Context(), cellar.Job{Code: "1"})
	wantMessage(t, err, "the image has no python3")

	_, _, err = prepareWith(t, config, cellar.Environment{Image: registry + "/absent"})
	wantMessage(t, err, "cannot pull "+registry+"/absent", "manifest unknown")
}

func TestMissingPython(t *testing.T) {
	forEachTarget(t, func(t *testing.T, config Config) {
		for _, python := range []string{"python9", "/opt/python9"} {
			manager, _, err := prepareWith(t, config, cellar.Environment{Image: testenv.BareImage, Python: python})
			must(t, err)
			_, err = manager.RunOnce(t.Context(), cellar.Job{Code: "1"})
			wantMessage(t, err, "the image has no "+python)
		}
	})
}

func TestDockerfile(t *testing.T) {
	ipython := testenv.Wheel{Name: "ipython", Version: "8.0", Files: map[string]string{"made_up_ipython.py": ""}}
	serveIndex(t, map[string][]byte{ipython.Filename(): ipython.Bytes(t)})
	for _, name := range []string{"runc", "podman"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := targets[name].config(t, "")
			folder := folderOf(t, map[string]string{
				"Dockerfile": fromBare + "COPY . /app\nENV GREETING=hello\nVOLUME /store /spare/ /tmp/\nUSER root\nWORKDIR /workspace\n" +
					"COPY kept.txt /workspace/\nENTRYPOINT [\"false\"]\n",
				".dockerignore": "*.log\nprivate\n!private/public.txt\nDockerfile\n",
				"kept.txt":      rand.Text(), "noise.log": "1", "private/key": "k", "private/public.txt": "p",
			})
			builds := func() (*cellar.Manager, bool) {
				manager, progress, err := prepareWith(t, config, cellar.Environment{Dockerfile: folder})
				must(t, err)
				return manager, strings.Contains(progress, "COPY . /app")
			}
			manager, built := builds()
			wantPrinted(t, manager, "import made_up_ipython", "")
			wantPrinted(t, manager, "import glob, os\nprint(sorted(glob.glob('/app/*.*') + glob.glob('/app/*/*')), os.environ['GREETING'], "+
				"os.getuid(), os.listdir(), os.access('.', os.W_OK), os.access('/store', os.W_OK))",
				"['/app/kept.txt', '/app/private/public.txt'] hello 1000 [] True False")
			wantPrinted(t, manager, "import os\nprint(os.access('/tmp', os.W_OK), [line.split()[2] for line in open('/proc/mounts') if line.split()[1] in ('/spare', '/tmp')])",
				"True ['tmpfs', 'tmpfs']")

			must(t, os.WriteFile(filepath.Join(folder, "noise.log"), []byte("2"), 0o644))
			_, afterIgnored := builds()
			must(t, os.WriteFile(filepath.Join(folder, "kept.txt"), []byte(rand.Text()), 0o644))
			if _, afterChange := builds(); !built || afterIgnored || !afterChange {
				t.Errorf("built at first: %v; after an ignored file changed: %v; after another did: %v", built, afterIgnored, afterChange)
			}
		})
	}
}

func TestBadEnvironments(t *testing.T) {
	config := targets["runc"].config(t, "")
	dockerfile := func(text string) string { return folderOf(t, map[string]string{"Dockerfile": text}) }
	for want, environment := range map[string]cellar.Environment{
		"last output: no such luck":  {Dockerfile: dockerfile(fromBare + "RUN echo no such luck >&2; exit 3\n")},
		"unknown instruction":        {Dockerfile: dockerfile(fromBare + "FETCH x\n")},
		"there is no Dockerfile":     {Dockerfile: t.TempDir()},
		"choose one":                 {Dockerfile: dockerfile(fromBare), Image: testenv.BareImage},
		"does not name an image":     {Image: "../containers/json"},
		"is not a plain requirement": {Image: testenv.BareImage, Packages: []string{"--index-url=x"}},
		"cannot preload":             {Image: testenv.BareImage, Preload: []string{"a b"}},
	} {
		_, _, err := prepareWith(t, config, environment)
		wantMessage(t, err, want)
	}
	config.Runtime = "absent"
	_, _, err := prepareWith(t, config, cellar.Environment{Image: testenv.BareImage})
	wantMessage(t, err, `no runtime "absent"`, "runsc")
}

// serveIndex makes a package index with a password the host's own, and counts its requests.
func serveIndex(t *testing.T, wheels map[string][]byte) *atomic.Int64 {
	testenv.ForgetIndexes(t)
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			http.Error(w, "", http.StatusUnauthorized)
		} else if wheel, known := wheels[path.Base(r.URL.Path)]; known {
			_, _ = w.Write(wheel)
		} else {
			w.Header().Set("Content-Type", "text/html")
			for name := range wheels {
				if strings.HasPrefix(name, path.Base(r.URL.Path)+"-") {
					_, _ = fmt.Fprintf(w, `<a href="/files/%s">%[1]s</a>`, name)
				}
			}
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("PIP_INDEX_URL", "http://user:hunter2@"+server.Listener.Addr().String()+"/simple/")
	return &requests
}

// newWheel has a name of its own, so that no engine has an image with it.
func newWheel() testenv.Wheel {
	name := "greeter" + strings.ToLower(rand.Text())
	return testenv.Wheel{Name: name, Version: "1.0", Files: map[string]string{
		"greeter.py": "def main(): print('hello')\n", "DIST-INFO/entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
	}}
}

func TestPackages(t *testing.T) {
	for name, target := range targets {
		t.Run(name, func(t *testing.T) {
			config, wheel := target.config(t, ""), newWheel()
			requests := serveIndex(t, map[string][]byte{wheel.Filename(): wheel.Bytes(t)})
			environment := cellar.Environment{Image: testenv.BareImage, Packages: []string{wheel.Name}}
			_, _, err := prepareWith(t, config, environment)
			must(t, err)
			requests.Store(0)
			config.Environment = environment
			b := open(t, config)
			wantPrinted(t, manage(t, b), "import greeter, os\ngreeter.main()\n!greet\nprint(os.access(greeter.__file__, os.W_OK))", "hello\nhello\nFalse")
			if requests.Load() != 0 {
				t.Error("the packages were installed twice")
			}
			var image bytes.Buffer
			_, err = b.engine.ImageInspect(t.Context(), b.environments[""].Image, client.ImageInspectWithRawResponse(&image))
			if must(t, err); strings.Contains(image.String(), "hunter2") {
				t.Error("the index's password is in the image")
			}
		})
	}
}

func TestPackagesWithoutPipOrPythonOnTheHost(t *testing.T) {
	config, wheel := targets["runc"].config(t, testenv.BareImage), newWheel()
	b := open(t, config)
	manager := manage(t, b)
	result, err := manager.RunOnce(t.Context(), cellar.Job{Code: "import os, pip, shutil\n" +
		"shutil.make_archive('pip', 'zip', os.path.dirname(pip.__path__[0]), 'pip')"})
	if must(t, err); len(result.Files) != 1 {
		t.Fatalf("pip was not packed: %+v", result)
	}
	start := func() (cellar.Instance, error) { return b.startInstaller(t.Context(), b.environments[""], nil) }
	if url, err := prefix.DefaultIndex(t.Context(), start); err != nil || !strings.HasPrefix(url, "https://") {
		t.Errorf("the image's pip names the index %q: %v", url, err)
	}

	serveIndex(t, map[string][]byte{wheel.Filename(): wheel.Bytes(t), "pip-23.0-py3-none-any.whl": result.Files[0].Content, "pip-9.0-py3-none-any.whl": nil})
	t.Setenv("PATH", t.TempDir())
	folder := folderOf(t, map[string]string{"Dockerfile": fromBare + "RUN rm -r /usr/lib/python3/dist-packages/pip*\n"})
	manager, _, err = prepareWith(t, config, cellar.Environment{Dockerfile: folder, Packages: []string{wheel.Name}})
	must(t, err)
	wantPrinted(t, manager, "!greet", "hello")

	_, _, err = prepareWith(t, config, cellar.Environment{Image: testenv.BareImage, Packages: []string{"absent"}})
	wantMessage(t, err, "no wheel of absent")
}

func TestMntDataIsTheWorkspaceUnlessTheImageHasFilesInMnt(t *testing.T) {
	const code = "import os\nopen('mark', 'w').close()\nprint(os.listdir('/mnt/data'))"
	for name, target := range targets {
		t.Run(name, func(t *testing.T) {
			wantPrinted(t, manage(t, open(t, target.config(t, testenv.BareImage))), code, "['mark']")
		})
	}
	config := targets["runc"].config(t, testenv.BareImage)
	serveIndex(t, nil) // an image can do without IPython
	folder := folderOf(t, map[string]string{"Dockerfile": fromBare + "COPY Dockerfile /mnt/data/own\n"})
	manager, _, err := prepareWith(t, config, cellar.Environment{Dockerfile: folder})
	must(t, err)
	wantPrinted(t, manager, code, "['own']")
}
