package kubernetes

import (
	"context"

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
		r.Previews = change(r.Previews)
		return nil
	})
	return err
}
