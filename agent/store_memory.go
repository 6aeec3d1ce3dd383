package agent

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	defaultMemoryLimit = 256 << 20
	entryCost          = 256 // besides its key and name, so that an empty artifact is not free
	smallArtifact      = 1 << 20
)

// MemoryStore is an [ArtifactStore] in memory. The zero value works.
type MemoryStore struct {
	// Limit is in bytes, for all conversations: 256 MiB. Beyond it, the oldest versions are dropped.
	Limit int64

	mu       sync.Mutex
	versions map[string]map[string][]storedVersion // by key and name, oldest first
	order    [][2]string                           // the key and name of each version, oldest first
	size     int64
	// reading is held by the one Save that may read more than a small artifact.
	reading chan struct{}
}

type storedVersion struct {
	Artifact
	content []byte
}

// Save implements [ArtifactStore].
func (s *MemoryStore) Save(ctx context.Context, key, name string, content io.Reader) (Artifact, error) {
	if err := checkArtifactName(name); err != nil {
		return Artifact{}, err
	}
	limit := cmp.Or(s.Limit, defaultMemoryLimit)
	data, err := s.read(ctx, io.LimitReader(content, limit))
	if err != nil {
		return Artifact{}, err
	}
	cost := costOf(key, name, data)
	if cost > limit {
		return Artifact{}, fmt.Errorf("%w: it is over the memory store's limit of %s: raise that, or use a directory store", cellar.ErrTooLarge, bytesize.Format(limit))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.versions == nil {
		s.versions = map[string]map[string][]storedVersion{}
	}
	if s.versions[key] == nil {
		s.versions[key] = map[string][]storedVersion{}
	}
	earlier, version := s.versions[key][name], 1
	if len(earlier) > 0 {
		version += earlier[len(earlier)-1].Version
	}
	artifact := newArtifact(name, version, int64(len(data)))
	s.versions[key][name] = append(earlier, storedVersion{artifact, data})
	s.order = append(s.order, [2]string{key, name})
	for s.size += cost; s.size > limit; {
		s.dropFirstVersion(s.order[0][0], s.order[0][1])
		s.order = s.order[1:]
	}
	return artifact, nil
}

func costOf(key, name string, content []byte) int64 {
	return int64(entryCost + len(key) + len(name) + len(content))
}

// read takes large artifacts one at a time, or each of many calls could hold as much as the whole store.
func (s *MemoryStore) read(ctx context.Context, content io.Reader) ([]byte, error) {
	start, err := io.ReadAll(io.LimitReader(content, smallArtifact))
	if err != nil || len(start) < smallArtifact {
		return start, err
	}
	s.mu.Lock()
	if s.reading == nil {
		s.reading = make(chan struct{}, 1)
	}
	s.mu.Unlock()
	select {
	case s.reading <- struct{}{}:
		defer func() { <-s.reading }()
		return io.ReadAll(io.MultiReader(bytes.NewReader(start), content))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *MemoryStore) dropFirstVersion(key, name string) {
	byName := s.versions[key]
	s.size -= costOf(key, name, byName[name][0].content)
	if byName[name] = slices.Delete(byName[name], 0, 1); len(byName[name]) == 0 {
		delete(byName, name)
	}
	if len(byName) == 0 {
		delete(s.versions, key)
	}
}

// Open implements [ArtifactStore].
func (s *MemoryStore) Open(_ context.Context, key, name string, version int) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stored := range slices.Backward(s.versions[key][name]) {
		if version == 0 || version == stored.Version {
			return io.NopCloser(bytes.NewReader(stored.content)), nil
		}
	}
	return nil, errNoArtifact(name, version)
}

// List implements [ArtifactStore].
func (s *MemoryStore) List(_ context.Context, key string) ([]Artifact, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var artifacts []Artifact
	for _, name := range slices.Sorted(maps.Keys(s.versions[key])) {
		versions := s.versions[key][name]
		artifacts = append(artifacts, versions[len(versions)-1].Artifact)
	}
	return artifacts, nil
}

// Delete implements [ArtifactStore].
func (s *MemoryStore) Delete(_ context.Context, key, name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name != "" && s.versions[key][name] == nil {
		return errNoArtifact(name, 0)
	}
	s.order = slices.DeleteFunc(s.order, func(entry [2]string) bool {
		matches := entry[0] == key && (name == "" || entry[1] == name)
		if matches {
			s.dropFirstVersion(key, entry[1])
		}
		return matches
	})
	return nil
}
