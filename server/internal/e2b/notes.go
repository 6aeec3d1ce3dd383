package e2b

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/cellar/cellar"
)

const (
	notesPath = "/tmp/.cellar-e2b"
	// maxNotesSize holds every context's folder at JSON's worst spelling.
	maxNotesSize = 1 << 20
)

// notes is what E2B's protocol must remember of a sandbox. It is kept in a file there, so
// that forks, snapshots, other replicas and the next server have it too. Code can change that file.
type notes struct {
	// Contexts lacks the default one.
	Contexts []codeContext `json:"contexts,omitempty"`
	// HasMetadata says that a file has been uploaded with metadata.
	HasMetadata bool `json:"has_metadata,omitempty"`
}

// readNotes takes a file that is not as it was written for an empty one.
func (c *call) readNotes() (n notes, _ error) {
	file, err := c.sandbox.ReadFile(c.Ctx, notesPath)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, cellar.ErrInvalid) || errors.Is(err, cellar.ErrUnsupported) {
		return n, nil
	} else if err != nil {
		return n, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxNotesSize))
	// Counting first keeps a million empty objects from being decoded.
	if err != nil || bytes.Count(text, []byte(",")) > maxContexts*maxPathSize || json.Unmarshal(text, &n) != nil || len(n.Contexts) > maxContexts {
		return notes{}, err
	}
	n.Contexts = slices.DeleteFunc(n.Contexts, func(each codeContext) bool { return each.ID == "" || each.ID == defaultContext.ID })
	return n, nil
}

func (c *call) changeNotes(change func(*notes) error) error {
	c.session.noting.Lock()
	defer c.session.noting.Unlock()
	n, err := c.readNotes()
	if err == nil {
		err = change(&n)
	}
	if err != nil {
		return err
	}
	text, _ := json.Marshal(n) // strings always encode
	if err := c.sandbox.WriteFile(c.Ctx, notesPath, bytes.NewReader(text)); err != nil {
		return err
	}
	c.session.hasMetadata.Store(&n.HasMetadata)
	return nil
}
