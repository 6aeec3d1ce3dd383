package tarball

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func file(name string) tar.Header   { return tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o6777} }
func folder(name string) tar.Header { return tar.Header{Name: name, Typeflag: tar.TypeDir} }
func link(name, target string) tar.Header {
	return tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// unpack writes into a folder that has the link "old" to its parent, and fails if anything lands beside it.
func unpack(t *testing.T, headers ...tar.Header) (into string, leftOut []string, err error) {
	t.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, header := range headers {
		check(t, archive.WriteHeader(&header))
	}
	into = filepath.Join(t.TempDir(), "into")
	check(t, os.Mkdir(into, 0o700))
	check(t, os.Symlink("..", filepath.Join(into, "old")))
	root, err := os.OpenRoot(into)
	check(t, err)
	defer func() { _ = root.Close() }()
	leftOut, err = Unpack(&packed, root, false)
	if beside, _ := os.ReadDir(filepath.Dir(into)); len(beside) != 1 {
		t.Errorf("%v wrote outside the folder", headers)
	}
	return into, leftOut, err
}

func TestNothingIsWrittenOutside(t *testing.T) {
	for _, headers := range [][]tar.Header{
		{file("../x")}, {file(filepath.Join(t.TempDir(), "x"))}, {folder("a"), file("a/../../x")},
		{link("l", ".."), file("l/x")}, {file("old/x")}, {folder("old"), file("old/x")}, {link("a", "."), folder("a"), link("a/l", "..")},
	} {
		if _, _, err := unpack(t, headers...); err == nil {
			t.Errorf("%v was accepted", headers)
		}
	}
}

func TestOnlyHarmlessLinksAndModesAreKept(t *testing.T) {
	into, leftOut, err := unpack(t, folder("a"), file("a/f"), link("a/up", ".."), link("near", "./a//f"),
		link("absolute", t.TempDir()), link("a/out", "../.."), link("chain", "a/up/.."), tar.Header{Name: "pipe", Typeflag: tar.TypeFifo})
	check(t, err)
	if want := []string{"absolute", "a/out", "chain", "pipe"}; !slices.Equal(leftOut, want) {
		t.Errorf("left out %q, want %q", leftOut, want)
	}
	info, err := os.Stat(filepath.Join(into, "a/up/near"))
	check(t, err)
	if info.Mode() != 0o775 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add("a", "a/up", "..", "out", "a/up/..", "a/up/x")
	f.Add("a", "l", "a", "l/up", "../..", "../x")
	f.Add("a", "a/up", "..", "b", "a/up", "a/x")
	f.Fuzz(func(t *testing.T, dir, first, firstTarget, second, secondTarget, name string) {
		var archive bytes.Buffer
		writer := tar.NewWriter(&archive)
		for _, header := range []tar.Header{folder(dir), link(first, firstTarget), link(second, secondTarget), file(name)} {
			if writer.WriteHeader(&header) != nil {
				return
			}
		}
		around, err := filepath.EvalSymlinks(t.TempDir())
		check(t, err)
		into := filepath.Join(around, "into")
		check(t, os.Mkdir(into, 0o700))
		root, err := os.OpenRoot(into)
		check(t, err)
		defer func() { _ = root.Close() }()
		_, _ = Unpack(&archive, root, false)
		check(t, filepath.Walk(around, func(path string, _ os.FileInfo, _ error) error {
			if leads, err := filepath.EvalSymlinks(path); err == nil && path != around {
				if inner, _ := filepath.Rel(into, leads); inner != "." && !filepath.IsLocal(inner) {
					t.Errorf("%s leads to %s", path, leads)
				}
			}
			return nil
		}))
	})
}
