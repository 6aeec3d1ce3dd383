package kubernetes

import (
	"context"
	"encoding/json"

	"github.com/cellar/cellar"
)

// Previews implements [cellar.PreviewKeeper]. They are in the lease, so every replica honours a revocation.
func (s *sandbox) Previews(ctx context.Context) ([]cellar.Preview, error) {
	r, err := s.backend.cluster.getRecord(ctx, s.lease, s.id)
	if err != nil {
		return nil, err
	}
	return r.Previews, nil
}

func (s *sandbox) ChangePreviews(ctx context.Context, change func([]cellar.Preview) []cellar.Preview) error {
	_, err := s.backend.cluster.updateRecord(ctx, s.lease, s.id, func(r *record) error {
		before := len(r.Previews)
		r.Previews = change(r.Previews)
		if encoded, _ := json.Marshal(r); len(r.Previews) > before && len(encoded) > maxRecordSize { // saves need the rest
			return explained{cellar.ErrFull, "the sandbox's lease has no room for this preview: revoke one, or give a shorter command"}
		}
		return nil
	})
	return err
}
