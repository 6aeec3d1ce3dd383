package agent_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

func TestStoresKeepVersions(t *testing.T) {
	parent := t.TempDir()
	for name, store := range map[string]agent.ArtifactStore{"memory": &agent.MemoryStore{}, "directory": &agent.DirectoryStore{Dir: filepath.Join(parent, "out")}} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			for _, content := range []string{"one", "two", "three"} {
				must(store.Save(ctx, "k", "o/a.csv", strings.NewReader(content)))
			}
			must(store.Save(ctx, "../K", "o/a.csv", strings.NewReader("another's")))
			_, err := store.Save(ctx, "k", "o/a.csv", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errors.New("broken"))))
			fails(t, err, "broken")
			for version, want := range []string{"three", "one", "two", "three"} {
				equal(t, readArtifact(t, store, "k", "o/a.csv", version), want)
			}
			equal(t, must(store.List(ctx, "k")), []agent.Artifact{{Name: "o/a.csv", Version: 3, MIMEType: "text/csv", Size: 5}})
			equal(t, len(must(store.List(ctx, "none"))), 0)
			for _, missing := range []agent.Artifact{{Name: "o/a.csv", Version: 4}, {Name: "o"}, {Name: "../k/o/a.csv"}} {
				_, err := store.Open(ctx, "k", missing.Name, missing.Version)
				equal(t, errors.Is(err, fs.ErrNotExist), true)
			}
			for _, name := range []string{"", ".", "../a", "/a", `..\a`, "a\x1b[2J", "a\nb", ".versions/a/1", "o/.git/config"} {
				_, err := store.Save(ctx, "k", name, strings.NewReader("x"))
				fails(t, err, "refused")
				equal(t, errors.Is(err, cellar.ErrInvalid), true)
			}

			var savers sync.WaitGroup
			for range 20 {
				savers.Go(func() { must(store.Save(ctx, "k", "b", strings.NewReader("x"))) })
			}
			savers.Wait()
			equal(t, must(store.List(ctx, "k"))[0].Version, 20)

			for _, name := range []string{"o", "c", "../k/b", "."} {
				equal(t, errors.Is(store.Delete(ctx, "k", name), fs.ErrNotExist), true)
			}
			equal(t, store.Delete(ctx, "k", "b"), nil)
			_, err = store.Open(ctx, "k", "b", 1)
			equal(t, errors.Is(err, fs.ErrNotExist), true)
			equal(t, len(must(store.List(ctx, "k"))), 1)
			equal(t, errors.Join(store.Delete(ctx, "k", ""), store.Delete(ctx, "none", "")), nil)
			equal(t, len(must(store.List(ctx, "k"))), 0)
			equal(t, readArtifact(t, store, "../K", "o/a.csv", 0), "another's")
		})
	}
	equal(t, len(must(os.ReadDir(parent))), 1)
}

func TestMemoryStoreDropsTheOldest(t *testing.T) {
	store := &agent.MemoryStore{Limit: 3000}
	for range 3 {
		must(store.Save(t.Context(), "k", "a", strings.NewReader(strings.Repeat("x", 1000))))
	}
	_, err := store.Open(t.Context(), "k", "a", 1)
	equal(t, errors.Is(err, fs.ErrNotExist), true)
	_, err = store.Save(t.Context(), "k", "a", strings.NewReader(strings.Repeat("x", 3001)))
	fails(t, err, "limit")
	equal(t, errors.Is(err, cellar.ErrTooLarge), true)
	equal(t, len(readArtifact(t, store, "k", "a", 2)), 1000)

	must(store.Save(t.Context(), "k", "b", strings.NewReader(strings.Repeat("x", 1000))))
	equal(t, store.Delete(t.Context(), "k", "b"), nil)
	must(store.Save(t.Context(), "k", "c", strings.NewReader(strings.Repeat("x", 1000))))
	equal(t, len(readArtifact(t, store, "k", "a", 3)), 1000) // deleting made room
}

func TestMemoryStoreCountsNames(t *testing.T) {
	store := &agent.MemoryStore{Limit: 3000}
	for _, letter := range []string{"a", "b", "c"} {
		must(store.Save(t.Context(), "k", strings.Repeat(letter, 1000), strings.NewReader("")))
	}
	equal(t, len(must(store.List(t.Context(), "k"))), 2)
}

func TestMemoryStoreReadsOneLargeArtifactAtATime(t *testing.T) {
	store, large := &agent.MemoryStore{}, strings.Repeat("x", 2<<20)
	reader, writer := io.Pipe()
	saved := make(chan agent.Artifact)
	go func() { saved <- must(store.Save(t.Context(), "k", "slow", reader)) }()
	must(io.WriteString(writer, large))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := store.Save(ctx, "k", "large", strings.NewReader(large))
	fails(t, err, "canceled")
	must(store.Save(t.Context(), "k", "small", strings.NewReader("x")))
	equal(t, writer.Close(), nil)
	equal(t, (<-saved).Size, int64(len(large)))
	equal(t, must(store.Save(t.Context(), "k", "large", strings.NewReader(large))).Size, int64(len(large)))
}

func TestDirectoryStoreHarmsNothingThatIsThere(t *testing.T) {
	folder, outside := t.TempDir(), t.TempDir()
	store := &agent.DirectoryStore{Dir: folder, Flat: true}
	if err := errors.Join(os.WriteFile(filepath.Join(folder, "a.csv"), []byte("mine"), 0o600),
		os.Symlink(outside, filepath.Join(folder, "link")), os.Symlink(filepath.Join(outside, "b"), filepath.Join(folder, "b"))); err != nil {
		t.Fatal(err)
	}
	equal(t, must(store.Save(t.Context(), "k", "a.csv", strings.NewReader("new"))).Version, 2)
	equal(t, string(must(os.ReadFile(filepath.Join(folder, ".versions", "a.csv", "1")))), "mine")
	for _, name := range []string{"link/a", "b"} {
		if _, err := store.Save(t.Context(), "k", name, strings.NewReader("x")); err == nil {
			t.Errorf("%s was saved through a link", name)
		}
	}
	equal(t, len(must(os.ReadDir(outside))), 0)
	fails(t, store.Delete(t.Context(), "k", ""), "by name")

	t.Chdir(folder) // a store with no Dir must not take the current folder for its own
	equal(t, os.Mkdir("k", 0o700), nil)
	fails(t, new(agent.DirectoryStore).Delete(t.Context(), "k", ""), "set Dir")
	_, err := new(agent.DirectoryStore).List(t.Context(), "k")
	fails(t, err, "set Dir")
}

func TestSaveArtifactsIsBounded(t *testing.T) {
	result := &cellar.Result{Files: []cellar.File{{Path: "sparse", Size: 1 << 40}}}
	for range 120 {
		result.Files = append(result.Files, cellar.File{Path: "a", Content: []byte{}})
	}
	saved, err := agent.SaveArtifacts(t.Context(), &agent.MemoryStore{}, "k", nil, result)
	equal(t, len(saved), 99)
	fails(t, err, "at most 100")
	fails(t, err, "disk limit")
}
