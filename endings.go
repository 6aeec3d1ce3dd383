package cellar

// maxEndings bounds how many expired or lost sandboxes a manager remembers, of all its tenants.
const maxEndings = 100_000

// scoped is a sandbox's id or key, which means something only within its tenant.
type scoped struct{ tenant, name string }

// endings remembers why sandboxes ended, so that their next user can be told.
type endings struct {
	byID, byKey map[scoped]*ending
	order       []*ending
}

type ending struct {
	id, key scoped
	cause   error
}

func (e *endings) add(tenant, id, key string, cause error) {
	if e.byID == nil {
		e.byID, e.byKey = map[scoped]*ending{}, map[scoped]*ending{}
	}
	latest := &ending{scoped{tenant, id}, scoped{tenant, key}, cause}
	e.order = append(e.order, latest)
	if id != "" {
		e.byID[latest.id] = latest
	}
	if key != "" {
		e.byKey[latest.key] = latest
	}
	if len(e.order) > maxEndings {
		oldest := e.order[0]
		e.order = e.order[1:]
		delete(e.byID, oldest.id)
		if e.byKey[oldest.key] == oldest {
			delete(e.byKey, oldest.key)
		}
	}
}

// causeOf returns why the sandbox with this id ended, or nil.
func (e *endings) causeOf(tenant, id string) error {
	if last := e.byID[scoped{tenant, id}]; last != nil {
		return last.cause
	}
	return nil
}

func (e *endings) has(tenant, key string) bool { return e.byKey[scoped{tenant, key}] != nil }

// take forgets the endings under the id and the key of a sandbox that now lives, and returns the key's, or nil.
func (e *endings) take(tenant, id, key string) *ending {
	last := e.byKey[scoped{tenant, key}]
	delete(e.byKey, scoped{tenant, key})
	delete(e.byID, scoped{tenant, id})
	return last
}
