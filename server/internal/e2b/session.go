package e2b

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/tenancy"
)

// session is what this process knows of one sandbox besides what the manager does.
// It is dropped when the sandbox ends, and only signed URLs need it to find one.
type session struct {
	id     string
	tenant *tenancy.Tenant
	// hasMetadata has what the notes said of that, once they have been read.
	hasMetadata atomic.Pointer[bool]
	// atHome says that E2B's SDK has run a cell in the default context.
	atHome atomic.Bool
	noting sync.Mutex // held while the notes are changed
	timing sync.Mutex // held while the deadline is compared and moved

	mu           sync.Mutex
	accessTokens []string // one for each of the tenant's keys that has been used
	processes    map[*cellar.Process]*process
	samples      []sample
}

func (a *Adapter) sessionOf(tenant *tenancy.Tenant, sandbox *cellar.Sandbox) *session {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.sessions[sandbox]
	if s == nil {
		s = &session{id: sandbox.ID(), tenant: tenant, processes: map[*cellar.Process]*process{}}
		a.sessions[sandbox] = s
		go func() {
			<-sandbox.Done()
			a.mu.Lock()
			defer a.mu.Unlock()
			delete(a.sessions, sandbox)
		}()
	}
	return s
}

// Home returns the folder in which a sandbox's client works, as file calls
// and as a kernel name it. They are empty unless that client is E2B's SDK.
func (a *Adapter) Home(manager *cellar.Manager, sandbox *cellar.Sandbox) (folder, kernelDir string) {
	a.mu.Lock()
	s := a.sessions[sandbox]
	a.mu.Unlock()
	if !madeHere(sandbox.Info()) && (s == nil || !s.atHome.Load()) {
		return "", ""
	}
	return home, kernelFolder(manager, home)
}

func (s *session) noteAccessToken(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.accessTokens, token) {
		s.accessTokens = append(s.accessTokens, token)
	}
}

func (a *Adapter) findByAccessToken(matches func(string) bool) *session {
	a.mu.Lock()
	sessions := slices.Collect(maps.Values(a.sessions))
	a.mu.Unlock()
	for _, s := range sessions {
		s.mu.Lock()
		tokens := s.accessTokens
		s.mu.Unlock()
		if slices.ContainsFunc(tokens, matches) {
			return s
		}
	}
	return nil
}
