package docker

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	maxContextSize  = 2 << 30
	maxContextFiles = 200_000
)

// buildContext is the folder that a build may read, less what .dockerignore names.
type buildContext struct {
	folder     string
	dockerfile string // a name in folder
	ignored    *patternmatcher.PatternMatcher
}

func openBuildContext(path string) (buildContext, error) {
	c := buildContext{folder: filepath.Dir(path), dockerfile: filepath.Base(path)}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		c.folder, c.dockerfile = path, "Dockerfile"
	}
	if info, err := os.Stat(filepath.Join(c.folder, c.dockerfile)); err != nil || !info.Mode().IsRegular() {
		return c, fmt.Errorf("%w: there is no Dockerfile at %q: give a folder that has one, or the file itself", cellar.ErrInvalid, path)
	}
	patterns, err := c.ignorePatterns()
	if err == nil {
		c.ignored, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return c, fmt.Errorf("%w: cannot use the .dockerignore in %q: %w; correct it", cellar.ErrInvalid, c.folder, err)
	}
	return c, nil
}

func (c buildContext) ignorePatterns() ([]string, error) {
	for _, name := range []string{c.dockerfile + ".dockerignore", ".dockerignore"} {
		content, err := os.ReadFile(filepath.Join(c.folder, name))
		if err == nil {
			return ignorefile.ReadAll(strings.NewReader(string(content)))
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, nil
}

// archive writes a tar that depends only on names, modes and contents. No link is followed but the Dockerfile's own.
func (c buildContext) archive(ctx context.Context, out io.Writer) error {
	archive, folder := tar.NewWriter(out), os.DirFS(c.folder)
	var size, files int64
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		ignored, err := c.ignored.MatchesOrParentMatches(name)
		switch {
		case err != nil || ctx.Err() != nil:
			return errors.Join(err, ctx.Err())
		case ignored && entry.IsDir() && !c.hasExceptionsIn(name):
			return fs.SkipDir
		case ignored && name != c.dockerfile:
			return nil
		}
		stat := fs.Lstat
		if name == c.dockerfile {
			stat = fs.Stat
		}
		info, err := stat(folder, name)
		if err != nil {
			return err
		}
		if size, files = size+info.Size(), files+1; size > maxContextSize || files > maxContextFiles {
			return fmt.Errorf("it holds over %s or %d files", bytesize.Format(maxContextSize), maxContextFiles)
		}
		return addEntry(archive, folder, name, info)
	})
	if err != nil {
		return fmt.Errorf("cannot send %q to the builder: %w; list what the build does not need in its .dockerignore", c.folder, err)
	}
	return archive.Close()
}

// hasExceptionsIn reports whether a ! pattern could name something in the folder.
func (c buildContext) hasExceptionsIn(folder string) bool {
	for _, pattern := range c.ignored.Patterns() {
		literal := filepath.ToSlash(pattern.String())
		if wild := strings.IndexAny(literal, `*?[\`); wild >= 0 {
			literal = literal[:wild]
		}
		if pattern.Exclusion() && (strings.HasPrefix(literal, folder+"/") || strings.HasPrefix(folder+"/", literal)) {
			return true
		}
	}
	return false
}

func addEntry(archive *tar.Writer, folder fs.FS, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: time.Unix(946684800, 0)} // a zip cannot hold 1970
	if filepath.Separator != '/' {
		header.Mode = 0o755 // Windows has no modes to keep
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = fs.ReadLink(folder, name); err != nil {
			return err
		}
		return archive.WriteHeader(header)
	case 0:
		file, err := folder.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		header.Size = info.Size()
		if err = archive.WriteHeader(header); err == nil {
			_, err = io.CopyN(archive, file, header.Size)
		}
		return err
	}
	return nil // a socket, pipe or device
}
