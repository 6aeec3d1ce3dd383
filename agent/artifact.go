package agent

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"unicode"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/mimetype"
)

// Artifact is one version of an image or a file that a conversation produced.
type Artifact struct {
	// Name is a relative path with forward slashes.
	Name string `json:"name"`
	// Version counts from 1.
	Version  int    `json:"version"`
	MIMEType string `json:"mime_type"`
	Size     int64  `json:"size"`
}

// ArtifactStore keeps artifacts by conversation key. Names come from sandboxed
// code, and are untrusted. Its methods may be called concurrently.
type ArtifactStore interface {
	// Save stores the next version of name. A refusal that a server may pass on
	// to its client wraps [cellar.ErrInvalid] or [cellar.ErrTooLarge].
	Save(ctx context.Context, key, name string, content io.Reader) (Artifact, error)
	// Open reads a version; 0 is the latest. It returns [fs.ErrNotExist] if there is none.
	Open(ctx context.Context, key, name string, version int) (io.ReadCloser, error)
	// List describes the latest version of each artifact, sorted by name.
	List(ctx context.Context, key string) ([]Artifact, error)
	// Delete removes every version of name, and returns [fs.ErrNotExist] if there
	// is none. With the name "", it removes whatever the key has.
	Delete(ctx context.Context, key, name string) error
}

func newArtifact(name string, version int, size int64) Artifact {
	return Artifact{Name: name, Version: version, MIMEType: mimetype.ByName(name), Size: size}
}

func (a Artifact) reference() string {
	return fmt.Sprintf("%s (version %d, %s)", quoteName(a.Name), a.Version, bytesize.Format(a.Size))
}

// checkArtifactName refuses hidden paths too: they hold tools' settings and
// hooks, which must not land in a user's folder.
func checkArtifactName(name string) error {
	if !fs.ValidPath(name) || isHidden(name) || strings.Contains(name, `\`) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w: the artifact name %.80q is refused: use a relative path with no control character and no part that starts with a dot", cellar.ErrInvalid, name)
	}
	return nil
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") || strings.Contains(name, "/.") }

func errNoArtifact(name string, version int) error {
	return fmt.Errorf("artifact %.80q, version %d: %w", name, version, fs.ErrNotExist)
}
