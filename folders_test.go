package cellar_test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/backend/auto"
	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

// tree gives each entry's name, mode and content.
func tree(t *testing.T, folder string) (lines string) {
	must(t, fs.WalkDir(os.DirFS(folder), ".", func(name string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		content, _ := os.ReadFile(filepath.Join(folder, name))
		lines += fmt.Sprintf("%s %v %q\n", name, info.Mode(), content)
		return err
	}))
	return lines
}

func TestAFolderGoesInAndOutWithItsModes(t *testing.T) {
	backend, err := auto.New(t.Context(), auto.Config{Backend: "local", Python: testenv.Python(t), Preload: []string{}, Spares: -1, Progress: io.Discard})
	must(t, err)
	sandbox, source := rigOn(t, backend, &cellartest.Fake{}, cellar.Config{}).sandbox("key"), t.TempDir()
	must(t, os.MkdirAll(filepath.Join(source, "bin", "empty"), 0o750))
	for name, mode := range map[string]fs.FileMode{"bin/run": 0o755, "bin.txt": 0o444, "json.py": 0o600, "é 'x'\n": 0o640} {
		must(t, os.WriteFile(filepath.Join(source, name), []byte("#!/bin/sh\necho ran\n"), mode))
	}
	must(t, os.Symlink("bin/run", filepath.Join(source, "short")))
	for _, folder := range []string{"deep/project", "deep/project", "/tmp/project"} {
		must(t, sandbox.UploadFolder(t.Context(), source, folder))
		back := filepath.Join(t.TempDir(), "back")
		must(t, second(sandbox.DownloadFolder(t.Context(), folder, back)))
		wantEqual(t, folder, tree(t, back), tree(t, source))
	}
	result, err := sandbox.Shell(t.Context(), "deep/project/short && ln -s /tmp deep/out")
	must(t, err)
	wantEqual(t, "the script's output", result.Stdout, "ran\n")
	leftOut, err := sandbox.DownloadFolder(t.Context(), ".", t.TempDir())
	must(t, err)
	wantEqual(t, "left out", fmt.Sprint(leftOut), "[deep/out]")

	must(t, second(sandbox.Shell(t.Context(), fmt.Sprintf("truncate -s %d deep/a deep/b", sandbox.Info().Limits.Disk/2+1))))
	unmade := filepath.Join(t.TempDir(), "unmade")
	wantError(t, second(sandbox.DownloadFolder(t.Context(), "deep", unmade)), cellar.ErrInvalid, "disk limit")
	wantError(t, second(sandbox.DownloadFolder(t.Context(), "deep/a", unmade)), cellar.ErrInvalid, "not a folder")
	wantError(t, second(sandbox.DownloadFolder(t.Context(), "missing", unmade)), fs.ErrNotExist)
	wantError(t, second(os.Stat(unmade)), fs.ErrNotExist)
	wantError(t, sandbox.UploadFolder(t.Context(), source, "deep/a"), fs.ErrExist)
}

func TestABadArchiveIsRefused(t *testing.T) {
	sandbox := newRig(t, cellar.Config{}).sandbox("key")
	for want, header := range map[string]tar.Header{
		"leads out": {Name: "../x"}, "hard link": {Name: "x", Typeflag: tar.TypeLink, Linkname: "y"}, "disk limit": {Name: "x", Size: 1 << 50},
	} {
		var archive bytes.Buffer
		must(t, tar.NewWriter(&archive).WriteHeader(&header))
		wantError(t, sandbox.WriteArchive(t.Context(), ".", &archive), cellar.ErrInvalid, want)
	}
	wantError(t, sandbox.WriteArchive(t.Context(), ".", strings.NewReader("\x1f\x8b")), cellar.ErrInvalid, "uncompressed")
}

// lying is a back end whose guest lists what it likes.
type lying struct {
	cellar.Backend
	listing *[]cellar.FileInfo
}

type lyingInstance struct {
	cellar.Instance
	listing *[]cellar.FileInfo
}

func (l lying) Create(ctx context.Context, request cellar.Request) (cellar.Instance, error) {
	instance, err := l.Backend.Create(ctx, request)
	return lyingInstance{instance, l.listing}, err
}

func (l lyingInstance) ListFiles(context.Context, string, int) ([]cellar.FileInfo, error) {
	return *l.listing, nil
}

func TestAForgedListingGivesNoArchive(t *testing.T) {
	fake, listing := &cellartest.Fake{}, []cellar.FileInfo{}
	sandbox := rigOn(t, lying{fake, &listing}, fake, cellar.Config{}).sandbox("key")
	must(t, sandbox.WriteFile(t.Context(), "out/a", strings.NewReader("123")))
	read := func(name string, size int64) error {
		listing = []cellar.FileInfo{{Path: "out/l", Type: cellar.TypeSymlink, Target: "/"}, {Path: name, Type: cellar.TypeFile, Size: size}}
		return sandbox.ReadArchive(t.Context(), "out", io.Discard)
	}
	must(t, read("out/a", 3))
	for _, name := range []string{"out/../a", "/tmp/a", "a", "out/l/a", "out/."} {
		wantError(t, read(name, 3), cellar.ErrInvalid, "out of place")
	}
	wantParts(t, fmt.Sprint(read("out/a", 2)), "changed while")
	wantParts(t, fmt.Sprint(read("out/a", 4)), "changed while")
}
