package cellar

import (
	"cmp"
	"errors"
	"fmt"
)

// replacement is what a sandbox knows of the one that its conversation had before.
type replacement struct {
	id     string
	cause  error // why that one ended, if it is known
	untold bool  // until a cell's result has said so
}

func (r replacement) why() error { return cmp.Or(r.cause, errors.New("the last one has ended")) }

// Replaces is for a caller that remembers the id of the sandbox that a
// conversation last used. If that is another one, Replaces returns a notice for
// the model, and otherwise "". Results then carry the notice, with [StateLost],
// up to and including the first cell's.
//
// They do so unasked after a sandbox that expired or died, but the manager
// cannot know of one that was closed, or that an earlier process held without [Config.StateDir].
func (s *Sandbox) Replaces(id string) (notice string) {
	if id == "" || id == s.request.ID {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if id != s.replaced.id {
		s.replaced.id, s.replaced.untold = id, true
	}
	return s.lossNotice()
}

// takeLossNotice returns the notice for a result. Only a cell uses it up, since a command sees no variables.
func (s *Sandbox) takeLossNotice(cell bool) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.replaced.untold {
		return ""
	}
	s.replaced.untold = !cell
	return s.lossNotice()
}

// lossNotice needs mu.
func (s *Sandbox) lossNotice() string {
	return fmt.Sprintf("This is a new sandbox, because %v. %s", s.replaced.why(), whatIsGone(s.request.Workspace != ""))
}

func whatIsGone(lastingWorkspace bool) string {
	if lastingWorkspace {
		return "Variables and installed packages are gone, and the workspace's files remain: run the set-up code again."
	}
	return "Variables, files and installed packages are gone: run the set-up code again."
}
