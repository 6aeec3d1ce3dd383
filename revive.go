package cellar

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
)

// Revise sets a function that sees each spec that comes from saved state, before
// the tenant's manager uses it: that of a snapshot, or of a sandbox that an earlier process
// saved. It can hold the spec to today's rules, and give host functions their Call,
// which is nil in a stored spec.
//
// A function that is left without a Call takes that of the function with its name
// in [Config.Spec], or in the spec of a later [Manager.Open] with the sandbox's key.
func (m *Manager) Revise(revise func(stored Spec) (Spec, error)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.revisers[m.tenant] = revise
}

// revived returns a stored spec for use. If it is refused, it is returned as it was, with the error.
func (m *Manager) revived(stored storedSpec) (Spec, error) {
	spec := stored.Spec
	for _, function := range stored.Functions {
		spec.Functions = append(spec.Functions, Function{Name: function.Name, Description: function.Description, Schema: function.Schema})
	}
	spec.Secrets = slices.Clone(spec.Secrets)
	for i := range spec.Secrets {
		spec.Secrets[i].forgotten = true
	}
	revised, err := spec, error(nil)
	m.mu.Lock()
	revise := m.revisers[m.tenant]
	m.mu.Unlock()
	if revise != nil {
		if revised, err = revise(spec.over(Spec{})); err != nil {
			return spec, err
		}
	}
	revised.Functions = without(revised.Functions, m.config.Spec.Functions)
	revised.late = &lateCalls{}
	for i, function := range revised.Functions {
		if function.Call == nil {
			revised.Functions[i].Call = revised.late.call(function.Name)
		}
	}
	return revised, nil
}

func (m *Manager) keeping(own Spec) Keeping {
	shared, tenant := m.shared, m.tenant
	return Keeping{m.config.Retention, m.config.StateQuota, own.Network, func(stored Network) (Network, error) {
		m := &Manager{shared: shared, tenant: tenant} // a back end that keeps the request must not keep the tenant's manager alive
		spec, err := m.revived(storedSpec{Spec: Spec{Network: stored}})
		return spec.Network.over(m.Spec().Network), err
	}}
}

// inheriting returns the spec of a sandbox that is made from a snapshot.
func (m *Manager) inheriting(spec Spec, snapshot string, stored storedSpec) (Spec, error) {
	source, err := m.revived(stored)
	if err != nil {
		return Spec{}, err
	}
	spec.Snapshot = snapshot
	// What a sandbox may reach is never inherited: whoever makes it decides that anew.
	return spec.over(Spec{
		Environment: source.Environment, Limits: source.Limits, Env: source.Env,
		Functions: without(source.Functions, spec.Functions), late: source.late,
	}), nil
}

// without returns the functions whose names are not among the others.
func without(functions, others []Function) []Function {
	return slices.DeleteFunc(slices.Clone(functions), func(function Function) bool {
		return slices.ContainsFunc(others, func(other Function) bool { return other.Name == function.Name })
	})
}

// lateCalls has the Call of each stored function, once a caller has given it.
type lateCalls struct{ byName sync.Map }

func (l *lateCalls) call(name string) func(context.Context, json.RawMessage) (any, error) {
	return func(ctx context.Context, arguments json.RawMessage) (any, error) {
		if given, ok := l.byName.Load(name); ok {
			return given.(Function).Call(ctx, arguments)
		}
		return nil, fmt.Errorf("the application has not given %s again since this sandbox was saved", name)
	}
}

func (l *lateCalls) bind(functions []Function) {
	for _, function := range functions {
		if l != nil && function.Call != nil {
			l.byName.Store(function.Name, function)
		}
	}
}
