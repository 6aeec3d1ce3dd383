package kubernetes

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/cellar/cellar"
)

// SetNetwork stores the network in the lease, where every replica's proxy reads it.
func (s *sandbox) SetNetwork(ctx context.Context, network, own cellar.Network) error {
	return s.change(ctx, func(p *pod) error {
		// If storing then fails, this replica's next connection goes back to what the lease says.
		if err := p.SetNetwork(ctx, network, own); err != nil {
			return err
		}
		_, err := s.update(ctx, func(r *record) error {
			if r.Network = network; r.Kept != nil {
				r.Kept.Network = own
			}
			return nil
		})
		return err
	})
}

func (s *sandbox) storedNetwork(ctx context.Context) (cellar.Network, error) {
	r, err := s.backend.cluster.getRecord(ctx, s.lease, s.id)
	if err != nil {
		return cellar.Network{}, err
	}
	return r.Network, nil
}

// SetSecrets takes only what changes nothing, as E2B's protocol sends with each change of network.
func (s *sandbox) SetSecrets(ctx context.Context, secrets []cellar.Secret) error {
	r, err := s.backend.cluster.getRecord(ctx, s.lease, s.id)
	if err != nil {
		return err
	}
	isOperators := func(asked, given cellar.Secret) bool {
		return reflect.DeepEqual(asked, given) && !s.given.OwnsSecret(given.Name)
	}
	if slices.EqualFunc(secrets, s.given.Spec.Secrets, isOperators) && !slices.ContainsFunc(r.Secrets, func(stored secret) bool { return stored.Own }) {
		return nil
	}
	return fmt.Errorf("%w: on Kubernetes a sandbox's secrets cannot change, since no value is stored for the other replicas: make a new sandbox", cellar.ErrUnsupported)
}
