package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/cellartest"
)

func filesMade(paths ...string) cellar.Result {
	var result cellar.Result
	for _, path := range paths {
		result.Files = append(result.Files, cellar.File{Path: path, Content: []byte("new")})
	}
	return result
}

func TestFilesAndChartsAreSaved(t *testing.T) {
	t.Chdir(t.TempDir())
	fake := &cellartest.Fake{}
	fake.On("draw", cellar.Result{Displays: []cellar.Display{{"image/png": "cG5n", "text/plain": "<Figure>"}, {"image/svg+xml": "<svg/>"}}})
	fake.On("write", filesMade("o/a.csv", "chart-1.png"))
	invoke(t, fake, "", "run", "-cdraw").exits(0, "2 charts", "--out").prints("")

	placeFile(t, "new/out/o/a.csv", "from the last run")
	invoke(t, fake, "", "run", "-cdraw", "-cwrite", "-cdraw", "--out", "new/out").exits(0, "saved "+filepath.FromSlash("new/out/o/a.csv")+" (3 B)")
	for name, content := range map[string]string{"o/a.csv": "new", "chart-1.png": "new", "chart-2.png": "png", "chart-3.png": "png", "chart-2.svg": "<svg/>"} {
		holdsContent(t, "new/out/"+name, content)
	}
}

func TestNothingOutsideTheFolderIsWritten(t *testing.T) {
	t.Chdir(t.TempDir())
	outside := placeFile(t, "outside/kept", "old")
	hidden := placeFile(t, "out/.git/config", "old")
	noError(t, os.Symlink("../outside", "out/folder"), os.Symlink("../outside/kept", "out/soft"), os.Link(outside, "out/hard"))
	fake := &cellartest.Fake{}
	fake.On("", filesMade("../outside/kept", "folder/kept", "soft", "hard", ".git/config", "last"))
	invoke(t, fake, "1", "run", "--out", "out").exits(1, "cannot save folder/kept", "did not save .git/config")
	holdsContent(t, outside, "old")
	holdsContent(t, hidden, "old")
	for _, name := range []string{"soft", "hard", "last"} {
		holdsContent(t, "out/"+name, "new")
	}
}

func TestSavingIsHeldToTheDiskLimitWhateverSizeIsClaimed(t *testing.T) {
	t.Chdir(t.TempDir())
	old := placeFile(t, "out/second", "old")
	fake := &cellartest.Fake{}
	fake.Handle("", func(_ context.Context, call cellartest.Call) (cellar.Result, error) {
		call.Sandbox.SetFile("first", make([]byte, 600<<10))
		call.Sandbox.SetFile("second", make([]byte, 600<<10))
		return cellar.Result{Files: []cellar.File{{Path: "first"}, {Path: "second"}}}, nil
	})
	invoke(t, fake, "1", "run", "--out", "out", "--disk", "1MiB").exits(1, "cannot save second", "--disk")
	holdsContent(t, "out/first", strings.Repeat("\x00", 600<<10))
	holdsContent(t, old, "old")
	if entries, _ := os.ReadDir("out"); len(entries) != 2 {
		t.Errorf("the folder holds %v", entries)
	}
}
