package pyenv

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
)

// Index is the package index that this host is configured with.
type Index struct {
	URLs         []string // the primary first; they may hold credentials
	CABundle     string   // a PEM file or a folder of them; "" is the system's
	TrustedHosts []string // HOST[:PORT] whose certificates are not checked
}

// Index returns the index that a build would use.
func (e *Env) Index(ctx context.Context) (Index, error) {
	dir, err := os.MkdirTemp("", "cellar-index-")
	if err != nil {
		return Index{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	s := stage{dir: dir, python: e.python}
	if err := s.prepare(); err != nil {
		return Index{}, err
	}
	cmd, err := s.pip(ctx, "settings")
	if err != nil {
		return Index{}, err
	}
	out, err := cmd.Output()
	if err != nil {
		return Index{}, fmt.Errorf("cannot read pip's settings: %w", err)
	}
	var index Index
	return index, json.Unmarshal(out, &index)
}
