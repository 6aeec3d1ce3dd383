//go:build unix

package pyenv

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cellar/cellar/internal/testing/testenv"
)

// ownSites is where python, started normally, imports packages from.
func ownSites(t *testing.T, python string) []string {
	var sites []string
	code := "import json, site, sys; own = [*site.getsitepackages(), site.getusersitepackages()]; print(json.dumps([p for p in sys.path if p in own]))"
	must(0, json.Unmarshal([]byte(run(t, python, "-c", code)), &sites))(t)
	return existingDirs(sites)
}

func TestEnvAgreesWithTheInterpreter(t *testing.T) {
	base := isolate(t)
	write(t, filepath.Join(base.python.UserSite, "mine.py"), "")
	link := filepath.Join(t.TempDir(), "snake")
	must(0, os.Symlink(base.Executable, link))(t)
	plain, _ := newVenv(t, base)
	open, _ := newVenv(t, base, "--system-site-packages")
	copied, _ := newVenv(t, base, "--copies")

	for name, c := range map[string]struct {
		python, venv string
		userSite     bool
	}{
		"base":                  {base.Executable, "", true},
		"link":                  {link, "", true},
		"venv":                  {plain, plain, false},
		"venv with system site": {open, open, true},
		"venv of copies":        {copied, copied, false},
		"shim for a venv":       {write(t, filepath.Join(t.TempDir(), "python3"), "#!/bin/sh\nexec '"+plain+"' \"$@\"\n"), plain, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
			sites := ownSites(t, c.python)
			prefixes := slices.Clone(base.Prefixes)
			if c.venv != "" {
				prefixes = append(prefixes, filepath.Dir(filepath.Dir(c.venv)))
			}
			for _, cache := range []string{"cold", "warm"} {
				env := must(Resolve(t.Context(), Request{Python: c.python}))(t)
				if env.Executable != base.Executable || !slices.Equal(env.Prefixes, prefixes) || !slices.Equal(env.SiteDirs, sites) || env.Has("mine") != c.userSite {
					t.Errorf("%s: got %s %v %v\nwant %s %v %v", cache, env.Executable, env.Prefixes, env.SiteDirs, base.Executable, prefixes, sites)
				}
			}
		})
	}

	if got := run(t, base.Executable, "-c", "import sys; print('%d.%d.%d' % sys.version_info[:3])"); got != base.Version {
		t.Errorf("version = %s, want %s", base.Version, got)
	}
	folder := filepath.Dir(filepath.Dir(plain))
	if env := must(Resolve(t.Context(), Request{Python: folder}))(t); !slices.Equal(env.BinDirs, []string{filepath.Dir(plain)}) {
		t.Errorf("for a venv's folder, BinDirs = %v", env.BinDirs)
	}
	t.Setenv("PYTHONNOUSERSITE", "1")
	if must(Resolve(t.Context(), Request{Python: base.Executable}))(t).Has("mine") {
		t.Error("PYTHONNOUSERSITE is ignored")
	}
}

// fakePython answers the probe, and notes each start in the returned file.
func fakePython(t *testing.T, path, implementation, version string) (starts string) {
	starts = filepath.Join(t.TempDir(), "starts")
	answer := must(json.Marshal(facts{Executable: path, Implementation: implementation, Version: version}))(t)
	write(t, path, fmt.Sprintf("#!/bin/sh\necho \"$1 $2\" >> '%s'\necho '%s'\n", starts, answer))
	return starts
}

func TestProbeIsCachedUntilTheFileChanges(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	python := filepath.Join(realPath(t.TempDir()), "python")
	for _, version := range []string{"3.12.1", "3.12.10"} {
		starts := fakePython(t, python, "CPython", version)
		for range 2 {
			if env := must(Resolve(t.Context(), Request{Python: python}))(t); env.Version != version {
				t.Errorf("version = %s, want %s", env.Version, version)
			}
		}
		if got := string(must(os.ReadFile(starts))(t)); got != "-I -S\n" {
			t.Errorf("starts = %q; want one, with -I -S", got)
		}
	}
}

func TestShimsFollowTheSelectedVersion(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	root := realPath(t.TempDir())
	for _, version := range []string{"3.10.0", "3.11.0", "3.12.0", "3.13.0"} {
		fakePython(t, filepath.Join(root, "versions", version, "bin", "python3"), "CPython", version)
	}
	shim := write(t, filepath.Join(root, "shims", "python3"), fmt.Sprintf("#!/bin/sh\nexport PYENV_ROOT=%q\nexec \"$PYENV_ROOT/versions/$SHIM_PICKS/bin/python3\" \"$@\"\n", root))
	check := func(why, want string) {
		t.Helper()
		if got := must(Resolve(t.Context(), Request{Python: shim}))(t).Version; got != want {
			t.Errorf("%s: got %s, want %s", why, got, want)
		}
	}
	for _, name := range []string{"PYENV_VERSION", "PYENV_DIR", "PYENV_HOOK_PATH"} {
		t.Setenv(name, "")
	}
	project := t.TempDir()
	t.Chdir(filepath.Dir(write(t, filepath.Join(project, "src", "main.py"), "")))

	write(t, filepath.Join(root, "version"), "3.10.0\n")
	check("the global version", "3.10.0")
	write(t, filepath.Join(project, ".python-version"), "3.11.0\r\n3.10.0\r\n")
	check("a project's version", "3.11.0")
	t.Setenv("PYENV_VERSION", "3.12.0:3.10.0")
	check("the shell's version", "3.12.0")
	for _, unusual := range []string{"system", "3.12", "../versions/3.12.0"} {
		t.Setenv("PYENV_VERSION", unusual)
		for _, picks := range []string{"3.13.0", "3.10.0"} {
			t.Setenv("SHIM_PICKS", picks)
			check("left to the shim: "+unusual, picks)
		}
	}
}

func TestInterpreterErrorsNameCauseAndFix(t *testing.T) {
	t.Setenv("CELLAR_CACHE_DIR", t.TempDir())
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	fakePython(t, filepath.Join(dir, "old"), "CPython", "3.9.18")
	fakePython(t, filepath.Join(dir, "pypy"), "PyPy", "3.11.0")
	write(t, filepath.Join(dir, "two"), "#!/bin/sh\necho 'Unknown option: -I' >&2; exit 2\n")
	write(t, filepath.Join(dir, "other"), "#!/bin/sh\necho hello\n")
	write(t, filepath.Join(dir, "broken"), "#!/bin/sh\nprintf 'no \\033[31mversion set\\nmore\\n' >&2; exit 127\n")
	orphan := filepath.Join(dir, "venv", "bin", "python")
	fakePython(t, orphan, "CPython", "3.12.0")
	write(t, filepath.Join(dir, "venv", "pyvenv.cfg"), "home = "+dir+"/gone\n")

	for python, cause := range map[string]string{
		"":               "no python3 on PATH",
		dir + "/missing": "not an executable file",
		dir:              "not an executable file",
		"old":            "Python 3.9.18, which is too old",
		"two":            "too old",
		"pypy":           "PyPy, not CPython",
		"other":          "not a Python",
		"broken":         "no [31mversion set",
		orphan:           "is gone",
	} {
		_, err := Resolve(t.Context(), Request{Python: python})
		wantError(t, err, cause, "Environment.Python")
	}
}

func TestHasAndDistributions(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	for _, file := range []string{"package/__init__.py", "space/part/x.py", "single.py", "native.cpython-312-x86_64-linux-gnu.so",
		"removed/__pycache__/x.pyc", "hook.pth", "native2.libs/lib.so", "Zope_Thing-2.0.dist-info/METADATA", "~ld-1.0.dist-info/METADATA"} {
		write(t, filepath.Join(first, file), "")
	}
	for _, file := range []string{"later.py", "zope.thing-1.0.dist-info/METADATA", "later-1.0+cpu.dist-info/METADATA"} {
		write(t, filepath.Join(second, file), "")
	}
	env := Env{SiteDirs: []string{first, second}}
	for module, want := range map[string]bool{"package": true, "space": true, "single": true, "native": true, "later": true,
		"removed": false, "hook": false, "native2": false, "pack": false, "": false, "..": false, "space/part": false} {
		if env.Has(module) != want {
			t.Errorf("Has(%q) = %v", module, !want)
		}
	}
	if got := env.Distributions(); !slices.Equal(got, []string{"later==1.0+cpu", "zope-thing==2.0"}) {
		t.Errorf("distributions = %v", got)
	}
}

func BenchmarkResolve(b *testing.B) {
	request := Request{Python: testenv.Python(b)}
	for _, cache := range []string{"cold", "warm"} {
		b.Run(cache, func(b *testing.B) {
			b.Setenv("CELLAR_CACHE_DIR", b.TempDir())
			must(Resolve(b.Context(), request))(b)
			for b.Loop() {
				if cache == "cold" {
					must(0, os.RemoveAll(os.Getenv("CELLAR_CACHE_DIR")))(b)
				}
				must(Resolve(b.Context(), request))(b)
			}
		})
	}
}

// Distributions lists the packages that imports would find, as sorted "name==version".
func (e *Env) Distributions() []string {
	var pins []string
	for _, d := range distributions(e.SiteDirs) {
		pins = append(pins, d.name+"=="+d.version)
	}
	slices.Sort(pins)
	return pins
}
