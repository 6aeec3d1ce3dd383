package cellartest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/cellar/cellar"
)

// fakeManifest is a saved [FakeSandbox]: its files, each a part, and the count of its cells.
type fakeManifest struct {
	Files   map[string]string // "" for a folder
	Kernels []string
	Cells   map[string]int
}

func (i fakeInstance) Save(_ context.Context, parts cellar.PartWriter) (saved cellar.Saved, err error) {
	i.mu.Lock()
	files, manifest := maps.Clone(i.files), fakeManifest{map[string]string{}, slices.Clone(i.kernels), maps.Clone(i.cells)}
	i.mu.Unlock()
	for name, file := range files {
		if manifest.Files[name] = ""; !file.folder {
			if manifest.Files[name], err = parts.Add(bytes.NewReader(file.content)); err != nil {
				return cellar.Saved{}, err
			}
		}
	}
	saved.Manifest, err = json.Marshal(manifest)
	return saved, errors.Join(err, i.Err())
}

func (i fakeInstance) Restore(_ context.Context, saved cellar.Saved, parts cellar.PartReader) ([]string, error) {
	var manifest fakeManifest
	if err := json.Unmarshal(saved.Manifest, &manifest); err != nil {
		return nil, err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.kernels, i.cells = manifest.Kernels, manifest.Cells
	for name, part := range manifest.Files {
		file := fakeFile{modified: time.Now(), folder: part == ""}
		if !file.folder {
			stored, err := parts.Open(part)
			if err != nil {
				return nil, err
			}
			file.content, err = io.ReadAll(stored)
			if err := errors.Join(err, stored.Close()); err != nil {
				return nil, err
			}
		}
		i.files[name] = file
	}
	return nil, i.Err()
}

func (i fakeInstance) Freeze(context.Context) error { return i.Err() }

func (i fakeInstance) Thaw(context.Context, cellar.Saved, cellar.PartReader) ([]string, error) {
	return nil, i.Err()
}
