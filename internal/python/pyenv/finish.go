package pyenv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
)

const maxCompilers = 8

// finish makes the installed prefix fit for a sandbox.
func (s stage) finish(ctx context.Context) error {
	if err := s.relocateScripts(); err != nil {
		return err
	}
	if err := s.compile(ctx); err != nil {
		return err
	}
	return publish(s.prefix())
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
// It shares the files out itself, as compileall's own workers outlive a killed parent.
func (s stage) compile(ctx context.Context) error {
	sources, err := s.sourceFiles()
	if err != nil {
		return err
	}
	shares := make([]bytes.Buffer, min(len(sources), runtime.GOMAXPROCS(0), maxCompilers))
	for i, source := range sources {
		shares[i%len(shares)].WriteString(source + "\n")
	}
	failures := make([]error, len(shares))
	var compilers sync.WaitGroup
	for i := range shares {
		compilers.Go(func() { failures[i] = s.compileList(ctx, &shares[i]) })
	}
	compilers.Wait()
	return cmp.Or(failures...)
}

// sourceFiles leaves out packages' own test suites, which would be most of the work.
func (s stage) sourceFiles() ([]string, error) {
	var sources []string
	err := fs.WalkDir(os.DirFS(s.dir), filepath.Base(s.prefix()), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == "tests":
			return fs.SkipDir
		case entry.Type().IsRegular() && strings.HasSuffix(path, ".py") && !strings.ContainsAny(path, "\r\n"):
			sources = append(sources, path)
		}
		return nil
	})
	return sources, err
}

func (s stage) compileList(ctx context.Context, list *bytes.Buffer) error {
	var output tail
	cmd := s.command(ctx, s.python.Executable, "-I", "-S", "-X", "utf8", "-W", "ignore", "-m", "compileall",
		"-qq", "-f", "--invalidation-mode", "unchecked-hash", "-i", "-")
	cmd.Stdin, cmd.Stderr = list, &output
	err := runChild(cmd)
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
