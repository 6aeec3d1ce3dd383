package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const (
	versionsFolder = ".versions"
	// layoutFile is for a later layout to give its number in. This one, the first, leaves no mark in a user's folder.
	layoutFile = versionsFolder + "/.layout"
)

// DirectoryStore is an [ArtifactStore] in a folder. The latest version of each
// artifact has its own name, and the earlier ones are in .versions/NAME/N. A
// file that is already there counts as a version, so nothing is overwritten.
// Only one process may write to a conversation's folder at a time.
type DirectoryStore struct {
	// Dir is made when it is first needed, for its owner alone.
	Dir string
	// Flat puts artifacts in Dir itself, for a store that serves one
	// conversation. Otherwise each key has a folder in it.
	Flat bool
	// Owner tells apart the stores that share Dir. A key's folder belongs to the Owner that first saves in it.
	Owner string
	// Limit caps the bytes in all of Owner's folders. It has no effect if it is 0 or Owner is empty.
	Limit int64

	mu   sync.Mutex
	room directoryRoom
}

// Folder returns the folder that holds a conversation's artifacts.
func (s *DirectoryStore) Folder(key string) string {
	if s.Flat {
		return s.Dir
	}
	// Any other key might be a path, or the same as another where case is ignored.
	if key == "" || len(key) > 64 || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" {
		sum := sha256.Sum256([]byte(key))
		key = "_" + hex.EncodeToString(sum[:16])
	}
	return filepath.Join(s.Dir, key)
}

func (s *DirectoryStore) openFolder(key string, create bool) (*os.Root, error) {
	if s.Dir == "" {
		return nil, errors.New("the directory store has no folder: set Dir")
	}
	if create {
		if err := os.MkdirAll(s.Folder(key), 0o700); err != nil {
			return nil, err
		}
	}
	root, err := os.OpenRoot(s.Folder(key))
	if err != nil {
		return nil, err
	}
	if _, err := root.Lstat(layoutFile); err == nil {
		_ = root.Close()
		return nil, fmt.Errorf("a later release of Cellar laid out %q: upgrade Cellar, or use another folder", s.Folder(key))
	}
	return root, nil
}

// Save implements [ArtifactStore].
func (s *DirectoryStore) Save(_ context.Context, key, name string, content io.Reader) (_ Artifact, err error) {
	if err := checkArtifactName(name); err != nil {
		return Artifact{}, err
	}
	s.Used()
	root, err := s.openFolder(key, true)
	if err != nil {
		return Artifact{}, err
	}
	defer func() { _ = root.Close() }()

	if err := s.claim(root); err != nil {
		return Artifact{}, err
	}
	if s.Owner != "" {
		charged := &chargedReader{Reader: content, store: s}
		content = charged
		defer func() {
			if err != nil {
				s.room.used.Add(-charged.charged)
			}
		}()
	}
	partial := partialPrefix + rand.Text()
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return Artifact{}, err
	}
	defer func() { _ = root.Remove(partial) }()
	size, err := io.Copy(file, content)
	if err := cmp.Or(err, file.Close(), root.MkdirAll(path.Dir(name), 0o777)); err != nil {
		return Artifact{}, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	version := latestVersion(root, name)
	if info, err := root.Lstat(name); err == nil {
		if !info.Mode().IsRegular() {
			return Artifact{}, fmt.Errorf("%q is in the way, and is not a regular file: move it", filepath.Join(root.Name(), name))
		}
		earlier := versionPath(name, version)
		if err := cmp.Or(root.MkdirAll(path.Dir(earlier), 0o777), root.Rename(name, earlier)); err != nil {
			return Artifact{}, err
		}
		version++
	}
	return newArtifact(name, version, size), root.Rename(partial, name)
}

func versionPath(name string, version int) string {
	return path.Join(versionsFolder, name, strconv.Itoa(version))
}

// latestVersion returns the number of the version that has, or would have, the artifact's own name.
func latestVersion(root *os.Root, name string) int {
	entries, _ := fs.ReadDir(root.FS(), path.Join(versionsFolder, name))
	highest := 0
	for _, entry := range entries {
		if version, err := strconv.Atoi(entry.Name()); err == nil {
			highest = max(highest, version)
		}
	}
	return highest + 1
}

// Open implements [ArtifactStore].
func (s *DirectoryStore) Open(_ context.Context, key, name string, version int) (io.ReadCloser, error) {
	if checkArtifactName(name) != nil {
		return nil, errNoArtifact(name, version)
	}
	root, err := s.openFolder(key, false)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := name
	if version != 0 && version != latestVersion(root, name) {
		stored = versionPath(name, version)
	}
	if info, err := root.Lstat(stored); err != nil || !info.Mode().IsRegular() {
		return nil, errNoArtifact(name, version)
	}
	return root.Open(stored)
}

// List implements [ArtifactStore].
func (s *DirectoryStore) List(_ context.Context, key string) ([]Artifact, error) {
	root, err := s.openFolder(key, false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	s.mu.Lock()
	defer s.mu.Unlock()
	var artifacts []Artifact
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case isHidden(name) && entry.IsDir():
			return fs.SkipDir
		case isHidden(name) || !entry.Type().IsRegular():
			return nil
		}
		info, err := entry.Info()
		if err == nil {
			artifacts = append(artifacts, newArtifact(name, latestVersion(root, name), info.Size()))
		}
		return err
	})
	slices.SortFunc(artifacts, func(a, b Artifact) int { return cmp.Compare(a.Name, b.Name) })
	return artifacts, err
}

// Delete implements [ArtifactStore]. A Flat store deletes only by name, as its folder may hold a user's own files.
func (s *DirectoryStore) Delete(_ context.Context, key, name string) error {
	if name == "" && s.Flat {
		return errors.New("a flat directory store does not empty its folder: delete each artifact by name")
	} else if name != "" && checkArtifactName(name) != nil {
		return errNoArtifact(name, 0)
	}
	root, err := s.openFolder(key, false)
	if name == "" && errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	s.Used()
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.ownedSize(s.Folder(key))
	defer func() { s.room.used.Add(s.ownedSize(s.Folder(key)) - before) }()
	if name == "" {
		_ = root.Close() // Windows removes no open folder
		return os.RemoveAll(s.Folder(key))
	}
	if info, err := root.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return errNoArtifact(name, 0)
	}
	if err := root.RemoveAll(path.Join(versionsFolder, name)); err != nil {
		return err
	}
	return root.Remove(name)
}
