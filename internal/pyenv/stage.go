package pyenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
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
	if err := s.prepare(); err != nil {
		return err
	}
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
	_, _ = fmt.Fprintln(progress, "Compiling bytecode")
	return errors.Join(removeStubs(installer.looksIn), s.relocateScripts(), s.compile(ctx), publish(s.prefix()))
}

const stubMarker = "CELLAR_STUB"

// writeStubs copies the metadata of the interpreter's own packages to site, so that
// the installer keeps those that fit, and does not shadow them with other versions.
func writeStubs(site string, present []distribution) error {
	for _, d := range present {
		metadata, err := os.ReadFile(filepath.Join(d.dir, "METADATA"))
		origin, _ := os.ReadFile(filepath.Join(d.dir, "direct_url.json"))
		// An editable package's source is elsewhere, where a sandbox cannot see it.
		if err != nil || bytes.Contains(bytes.ReplaceAll(origin, []byte(" "), nil), []byte(`"editable":true`)) {
			continue
		}
		name := filepath.Base(d.dir)
		if err := os.MkdirAll(filepath.Join(site, name), 0o700); err != nil {
			return err
		}
		record := fmt.Sprintf("%[1]s/METADATA,,\n%[1]s/RECORD,,\n%[1]s/%[2]s,,\n", name, stubMarker)
		if err := writeFiles(filepath.Join(site, name), map[string]string{"METADATA": string(metadata), "RECORD": record, stubMarker: ""}); err != nil {
			return err
		}
	}
	return nil
}

func removeStubs(site string) error {
	entries, _ := os.ReadDir(site)
	for _, entry := range entries {
		if dir := filepath.Join(site, entry.Name()); isFile(filepath.Join(dir, stubMarker)) {
			if err := os.RemoveAll(dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// relocateScripts points scripts at the sandbox's Python, in place of the stage's.
func (s stage) relocateScripts() error {
	bin := filepath.Join(s.prefix(), "bin")
	entries, _ := os.ReadDir(bin)
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(bin, entry.Name())
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// For a long path or one with spaces, installers write three lines that go through sh.
		end := "\n"
		if bytes.HasPrefix(data, []byte("#!/bin/sh\n'''exec'")) {
			end = "\n' '''\n"
		}
		launcher, body, _ := bytes.Cut(data, []byte(end))
		if bytes.HasPrefix(launcher, []byte("#!")) && bytes.Contains(launcher, []byte(filepath.Base(s.dir))) {
			if err := os.WriteFile(path, append([]byte("#!/usr/bin/env python3\n"), body...), 0o700); err != nil {
				return err
			}
		}
	}
	return nil
}

// compile writes the bytecode that a sandbox, which sees the files read-only, could not.
// Packages' own test suites are most of the work and are left out.
func (s stage) compile(ctx context.Context) error {
	var output tail
	cmd := command(ctx, s.python.Executable, "-I", "-S", "-W", "ignore", "-m", "compileall",
		"-qq", "-f", "-j", "0", "-x", "/tests/", "--invalidation-mode", "unchecked-hash", filepath.Base(s.prefix()))
	cmd.Dir, cmd.Stderr = s.dir, &output
	err := cmd.Run()
	// A silent status 1 means that some file is not valid Python, as templates in wheels often are not.
	if exit, ok := errors.AsType[*exec.ExitError](err); err == nil || ok && exit.ExitCode() == 1 && !strings.Contains(output.String(), "Traceback") {
		return nil
	}
	return fmt.Errorf("cannot compile the packages (%w: %s); check the free memory and disk space", err, oneLine(string(output.lastLine())))
}

// publish makes a tree readable by a sandbox's uid and writable by its owner alone.
func publish(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if info.IsDir() || info.Mode()&0o111 != 0 {
			return os.Chmod(path, 0o755)
		}
		return os.Chmod(path, 0o644)
	})
}
