package cellar

// maxEndings bounds how many expired or lost sandboxes a tenant remembers.
const maxEndings = 100_000

// endings remembers why sandboxes ended, so that their next user can be told.
type endings struct {
	byID  map[string]error
	byKey map[string]*ending
	order []*ending
}

type ending struct {
	id, key string
	cause   error
}

func (e *endings) add(id, key string, cause error) {
	if e.byID == nil {
		e.byID, e.byKey = map[string]error{}, map[string]*ending{}
	}
	latest := &ending{id, key, cause}
	e.order = append(e.order, latest)
	if id != "" {
		e.byID[id] = cause
	}
	if key != "" {
		e.byKey[key] = latest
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

// takeKey returns why the key's last sandbox ended, once.
func (e *endings) takeKey(key string) error {
	last := e.byKey[key]
	if last == nil {
		return nil
	}
	delete(e.byKey, key)
	return last.cause
}
