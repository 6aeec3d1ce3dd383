// Package pyenv finds a Python interpreter and builds cached sets of packages
// for it, without running any package's code on the host.
package pyenv

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Request names an interpreter and the packages to add to it.
type Request struct {
	Python   string    // a path or a name; "" is python3 on PATH
	Packages []string  // PEP 508 specifiers; see CheckRequirement
	Progress io.Writer // nil is silent
	// WithIPython adds [IPython] to a build, if it can be had.
	WithIPython bool
}

// Env says where an interpreter and its packages are. A sandbox runs
// Executable and adds SiteDirs with site.addsitedir, once it is confined.
type Env struct {
	Executable string   // the base interpreter's real file: no shim, venv or symlink
	Version    string   // "3.12.1"
	Prefixes   []string // the base install's prefixes, then the venv's, if any
	SiteDirs   []string // existing site-packages folders in import order, the built packages first
	BinDirs    []string // existing folders with those packages' scripts, in the same order
	PipWheel   string   // a pip wheel when no SiteDir holds pip and the interpreter has one

	python interpreter
}

// Resolve finds the interpreter and, unless they are cached, installs the packages.
func Resolve(ctx context.Context, r Request) (*Env, error) {
	requirements, err := normalizeRequirements(r.Packages)
	if err != nil {
		return nil, err
	}
	python, err := findInterpreter(ctx, r.Python)
	if err != nil {
		return nil, err
	}
	env := &Env{
		Executable: python.Executable,
		Version:    python.Version,
		Prefixes:   existingDirs(append(slices.Clone(python.Prefixes), python.venv)),
		SiteDirs:   python.siteDirs(),
		python:     python,
	}
	if len(requirements) > 0 {
		install := build
		if r.WithIPython && !env.Has("IPython") {
			install = buildWithIPython
		}
		built, err := install(ctx, python, requirements, cmp.Or(r.Progress, io.Discard))
		if err != nil {
			return nil, err
		}
		env.SiteDirs = existingDirs(append(python.sitesUnder(built), env.SiteDirs...))
	}
	for _, site := range env.SiteDirs {
		// Every layout is PREFIX/lib/pythonX/site-packages beside PREFIX/bin.
		env.BinDirs = append(env.BinDirs, filepath.Join(site, "..", "..", "..", "bin"))
	}
	env.BinDirs = existingDirs(env.BinDirs)
	if !env.Has("pip") {
		env.PipWheel = python.pipWheel()
	}
	return env, nil
}

// existingDirs keeps the paths that are folders, and only the first name of each.
func existingDirs(paths []string) []string {
	var dirs []string
	var seen []os.FileInfo
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil || !info.IsDir() || slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		dirs, seen = append(dirs, path), append(seen, info)
	}
	return dirs
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
