package cellartest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar"
)

// fakeFile is a regular file, or a folder from MakeDir. Other folders exist while something is below them.
type fakeFile struct {
	content  []byte
	modified time.Time
	folder   bool
}

// File returns the content of the file at a clean path, such as "out/a.csv".
func (s *FakeSandbox) File(name string) (content []byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, ok := s.files[name]
	return bytes.Clone(file.content), ok && !file.folder
}

// SetFile writes a file, as the sandbox's own code might.
func (s *FakeSandbox) SetFile(name string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[name] = fakeFile{content: append([]byte{}, content...), modified: time.Now()}
}

// below returns the files in a folder, by their paths relative to it.
func (s *FakeSandbox) below(folder string) map[string]fakeFile {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[string]fakeFile{}
	for name, file := range s.files {
		if rest, ok := strings.CutPrefix(name, folder+"/"); ok || folder == "." && !path.IsAbs(name) {
			found[rest] = file
		}
	}
	return found
}

func (i fakeInstance) notAFolder(name string) error {
	if info, _ := i.StatFile(context.Background(), name); info.Type == cellar.TypeDirectory {
		return fmt.Errorf("%w: %s is a folder", cellar.ErrInvalid, name)
	}
	return i.Err()
}

func (i fakeInstance) WriteFile(ctx context.Context, name string, content io.Reader) error {
	if err := i.notAFolder(name); err != nil {
		return err
	}
	limit := i.Request.Spec.Limits.Disk
	data, err := io.ReadAll(io.LimitReader(content, limit+1))
	switch {
	case err != nil:
		return err
	case int64(len(data)) > limit:
		return fmt.Errorf("%w: %s does not fit", cellar.ErrDiskFull, name)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	i.SetFile(name, data)
	return nil
}

func (i fakeInstance) ReadFile(_ context.Context, name string) (io.ReadCloser, error) {
	if err := i.notAFolder(name); err != nil {
		return nil, err
	}
	content, ok := i.File(name)
	if !ok {
		return nil, &fs.PathError{Op: "read", Path: name, Err: fs.ErrNotExist}
	}
	return io.NopCloser(bytes.NewReader(content)), nil
}

func (f fakeFile) info(name string) cellar.FileInfo {
	if f.folder {
		return cellar.FileInfo{Path: name, Type: cellar.TypeDirectory, Mode: 0o755, Modified: f.modified}
	}
	return cellar.FileInfo{Path: name, Type: cellar.TypeFile, Size: int64(len(f.content)), Mode: 0o644, Modified: f.modified}
}

func (i fakeInstance) StatFile(_ context.Context, name string) (cellar.FileInfo, error) {
	i.mu.Lock()
	file, found := i.files[name]
	i.mu.Unlock()
	if !found && (len(i.below(name)) > 0 || slices.Contains([]string{".", "/tmp", "/home/user"}, name)) {
		file, found = fakeFile{folder: true, modified: time.Now()}, true
	}
	if !found {
		return cellar.FileInfo{}, cmp.Or[error](i.Err(), &fs.PathError{Op: "stat", Path: name, Err: fs.ErrNotExist})
	}
	return file.info(name), i.Err()
}

func (i fakeInstance) ListFiles(ctx context.Context, folder string, depth int) ([]cellar.FileInfo, error) {
	if info, err := i.StatFile(ctx, folder); err != nil {
		return nil, err
	} else if info.Type != cellar.TypeDirectory {
		return []cellar.FileInfo{info}, nil
	}
	entries := map[string]cellar.FileInfo{}
	for rest, file := range i.below(folder) {
		parts := strings.Split(rest, "/")
		for level := 1; level <= min(depth, len(parts)); level++ {
			name, entry := path.Join(folder, path.Join(parts[:level]...)), file
			entry.folder = entry.folder || level < len(parts)
			entries[name] = entry.info(name)
		}
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b cellar.FileInfo) int { return strings.Compare(a.Path, b.Path) }), nil
}

func (i fakeInstance) MakeDir(ctx context.Context, name string) error {
	if _, err := i.StatFile(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or[error](err, &fs.PathError{Op: "mkdir", Path: name, Err: fs.ErrExist})
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.files[name] = fakeFile{folder: true, modified: time.Now()}
	return nil
}

func (i fakeInstance) MoveFile(ctx context.Context, from, to string) error {
	source, err := i.StatFile(ctx, from)
	if err != nil {
		return err
	}
	if target, err := i.StatFile(ctx, to); err == nil && (target.Type != source.Type || len(i.below(to)) > 0) {
		return &fs.PathError{Op: "move", Path: to, Err: fs.ErrExist}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	for name, file := range maps.Clone(i.files) {
		if name == from || strings.HasPrefix(name, from+"/") {
			delete(i.files, name)
			i.files[to+name[len(from):]] = file
		}
	}
	return nil
}

func (i fakeInstance) RemoveFile(_ context.Context, name string) error {
	if err := i.Err(); err != nil {
		return err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	before := len(i.files)
	maps.DeleteFunc(i.files, func(other string, _ fakeFile) bool { return other == name || strings.HasPrefix(other, name+"/") })
	if len(i.files) == before {
		return &fs.PathError{Op: "remove", Path: name, Err: fs.ErrNotExist}
	}
	return nil
}
