package cellartest

import (
	"bytes"
	"context"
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

// fakeFile is a regular file. A folder exists while there is a file below it.
type fakeFile struct {
	content  []byte
	modified time.Time
}

// File returns the content of the file at a clean path, such as "out/a.csv".
func (s *FakeSandbox) File(name string) (content []byte, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, ok := s.files[name]
	return bytes.Clone(file.content), ok
}

// SetFile writes a file, as the sandbox's own code might.
func (s *FakeSandbox) SetFile(name string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[name] = fakeFile{append([]byte{}, content...), time.Now()}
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
	if len(i.below(name)) > 0 {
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

func (i fakeInstance) ListFiles(_ context.Context, folder string, depth int) ([]cellar.FileInfo, error) {
	if err := i.Err(); err != nil {
		return nil, err
	}
	describe := func(name string, file fakeFile) cellar.FileInfo {
		return cellar.FileInfo{Path: name, Type: cellar.TypeFile, Size: int64(len(file.content)), Mode: 0o644, Modified: file.modified}
	}
	i.mu.Lock()
	file, isFile := i.files[folder]
	i.mu.Unlock()
	if isFile {
		return []cellar.FileInfo{describe(folder, file)}, nil
	}
	entries := map[string]cellar.FileInfo{}
	for rest, file := range i.below(folder) {
		parts := strings.Split(rest, "/")
		for level := 1; level <= min(depth, len(parts)); level++ {
			name := path.Join(folder, path.Join(parts[:level]...))
			entries[name] = cellar.FileInfo{Path: name, Type: cellar.TypeDirectory, Mode: 0o755, Modified: file.modified}
			if level == len(parts) {
				entries[name] = describe(name, file)
			}
		}
	}
	if len(entries) == 0 && !slices.Contains([]string{".", "/tmp", "/home/user"}, folder) {
		return nil, &fs.PathError{Op: "list", Path: folder, Err: fs.ErrNotExist}
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b cellar.FileInfo) int { return strings.Compare(a.Path, b.Path) }), nil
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
