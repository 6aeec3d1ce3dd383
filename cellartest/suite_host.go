package cellartest

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
)

func (s *suite) testHostFolders(t *testing.T) {
	s.test(t, "host/its files and variables are out of reach", features{cellar.FeatureIsolation}, func(t *testing.T) {
		path := filepath.Join(hostFolder(t), "fact.txt")
		wantText(t, s.once(t, cellar.Spec{}, fmt.Sprintf("import os\nos.path.exists(%q), %q in os.environ", path, hostVariable)), "(False, False)")
	})
	s.test(t, "host/mounts", features{cellar.FeatureState, cellar.FeatureMounts}, s.mount)
	lasting := features{cellar.FeatureState, cellar.FeatureFiles, cellar.FeatureWorkspaces}
	s.test(t, "host/a workspace lasts until it is removed", lasting, s.keepWorkspace)
	s.test(t, "host/a lasting workspace is held to the disk limit", append(lasting, cellar.FeatureDiskLimit), s.fillWorkspace)
}

// hostFolder makes a folder of this user's, with a fact.txt.
func hostFolder(t *testing.T) string {
	folder := t.TempDir()
	must(t, os.WriteFile(filepath.Join(folder, "fact.txt"), []byte("from the host"), 0o600))
	return folder
}

func wantHostFile(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("on the host, %s holds %q (error: %v), want %q", path, got, err, want)
	}
}

func (s *suite) mount(t *testing.T) {
	readOnly, writable := hostFolder(t), hostFolder(t)
	sandbox := s.open(t, cellar.Spec{Mounts: []cellar.Mount{
		{Host: readOnly, Guest: "/data/in", ReadOnly: true},
		{Host: filepath.Join(readOnly, "fact.txt"), Guest: "/single.txt", ReadOnly: true},
		{Host: writable, Guest: "/workspace/shared"},
	}})
	wantValue(t, sandbox, "{open(p).read() for p in ('/data/in/fact.txt', '/single.txt', 'shared/fact.txt')}", "{'from the host'}")
	for _, path := range []string{"/data/in/fact.txt", "/data/in/new.txt", "/single.txt"} {
		wantStatus(t, run(t, sandbox, fmt.Sprintf("open(%q, 'w')", path)), cellar.StatusError)
	}
	result := run(t, sandbox, "with open('shared/new.txt', 'w') as f: f.write('from the guest')")
	if wantStatus(t, result, cellar.StatusOK); len(result.Files) > 0 {
		t.Errorf("a mount's files are listed as changed: %v", result.Files)
	}
	must(t, sandbox.Reset(t.Context()))
	must(t, sandbox.Close())
	wantHostFile(t, filepath.Join(readOnly, "fact.txt"), "from the host")
	wantHostFile(t, filepath.Join(writable, "new.txt"), "from the guest")
}

func (s *suite) keepWorkspace(t *testing.T) {
	key, config, outside := newKey(), cellar.Config{WorkspaceDir: t.TempDir()}, hostFolder(t)
	before := manage(t, s.newBackend(t), config)
	sandbox := openKey(t, before, key, cellar.Spec{})
	write(t, sandbox, "uploaded.txt", "up")
	wantValue(t, sandbox, fmt.Sprintf("import os\nos.mkdir('made')\nopen('made/kept.txt', 'w').write('kept')\n"+
		"os.symlink(%q, 'way_out')\nos.makedirs('shut/in')\nos.chmod('shut', 0)", outside), "")
	must(t, sandbox.Close())
	must(t, before.Close())

	after := manage(t, s.newBackend(t), config)
	folder, err := after.WorkspacePath(key)
	must(t, err)
	wantHostFile(t, filepath.Join(folder, "made", "kept.txt"), "kept")
	sandbox = openKey(t, after, key, cellar.Spec{})
	result := run(t, sandbox, "with open('made/kept.txt', 'a') as f: f.write(open('uploaded.txt').read())")
	if len(result.Files) != 1 || result.Files[0].Path != "made/kept.txt" {
		t.Errorf("want one changed file, got %v in %s", result.Files, summarize(result))
	}
	must(t, sandbox.Reset(t.Context()))
	wantFile(t, sandbox, "made/kept.txt", "keptup")
	if content, err := read(t.Context(), sandbox, "way_out/fact.txt"); err == nil {
		t.Errorf("a link out of the workspace was followed, to %q", content)
	}
	wantListing(t, openKey(t, after, newKey(), cellar.Spec{}), ".", 0)

	must(t, after.RemoveWorkspace(t.Context(), key))
	_, err = os.Lstat(folder)
	wantError(t, "the removed folder", err, fs.ErrNotExist)
	wantHostFile(t, filepath.Join(outside, "fact.txt"), "from the host")
}

func (s *suite) fillWorkspace(t *testing.T) {
	manager := manage(t, s.newBackend(t), cellar.Config{WorkspaceDir: t.TempDir()})
	sandbox := openKey(t, manager, newKey(), cellar.Spec{Limits: cellar.Limits{Disk: 8 << 20}})
	wantError(t, "an upload", sandbox.WriteFile(t.Context(), "large", noise(9<<20)), cellar.ErrDiskFull)
	result := run(t, sandbox, "import os, time\nfor n in range(10):\n    with open(f'part{n}', 'wb') as f: f.write(b'w' * (1 << 20))\ntime.sleep(30)")
	if result.Status != cellar.StatusError || !strings.Contains(result.Hint, "8 MiB") {
		t.Fatalf("got %s", summarize(result))
	}
	wantValue(t, sandbox, "for name in os.listdir(): os.remove(name)", "")
	write(t, sandbox, "small", "fits")
}
