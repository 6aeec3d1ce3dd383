package pyenv

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

// stage is the working folder of an installer. It holds an empty venv, which
// is all the installer ever starts, and the prefix that receives the packages,
// which is never on any interpreter's path.
type stage struct {
	dir    string
	python interpreter
	uv     string // "" when it is not on PATH
}

func newStage(dir string, python interpreter) stage {
	s := stage{dir: dir, python: python}
	if uv, err := exec.LookPath("uv"); err == nil {
		s.uv = uv
	}
	return s
}

func (s stage) venv() string       { return filepath.Join(s.dir, "venv") }
func (s stage) venvPython() string { return filepath.Join(s.venv(), "bin", "python") }
func (s stage) prefix() string     { return filepath.Join(s.dir, "prefix") }

// prepare makes the venv by hand, since Debian ships Python without the venv module's helpers.
func (s stage) prepare() error {
	files := map[string]string{
		"venv/pyvenv.cfg": fmt.Sprintf("home = %s\ninclude-system-site-packages = false\nversion = %s\n", filepath.Dir(s.python.Executable), s.python.Version),
		// These end uv's search for a project's settings in the folders above.
		"pyproject.toml": "[tool.uv.workspace]\n",
	}
	for _, prefix := range append([]string{s.python.venv}, s.python.Prefixes...) {
		if config, err := os.ReadFile(filepath.Join(prefix, "pip.conf")); prefix != "" && err == nil {
			files["venv/pip.conf"] = string(config)
			break
		}
	}
	for _, dir := range []string{filepath.Dir(s.venvPython()), s.python.sitesUnder(s.venv())[0], s.prefix()} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
	}
	if err := writeFiles(s.dir, files); err != nil {
		return err
	}
	return os.Symlink(s.python.Executable, s.venvPython())
}

func writeFiles(dir string, files map[string]string) error {
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	return nil
}

// fill installs the requirements into the prefix, and makes it fit for a sandbox.
func (s stage) fill(ctx context.Context, requirements []string, present []distribution, progress io.Writer) error {
	installer, err := s.chooseInstaller(ctx)
	if err != nil {
		return err
	}
	if err := writeStubs(installer.looksIn, present); err != nil {
		return err
	}
	_, _ = fmt.Fprintf(progress, "Installing %s with %s for Python %s\n", summarize(requirements), installer.name, s.python.Version)
	if err := installer.run(requirements, progress); err != nil {
		return err
	}
	if err := removeStubs(installer.looksIn); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(progress, "Compiling bytecode")
	return s.finish(ctx)
}
