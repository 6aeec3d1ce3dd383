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
	into, leftOut, err := unpack(t, folder("a"), file("a/f"), link("a/up", ".."), link("near", "a/f"),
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
