package cellar

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// news is what did not come back from saved state, until the results have said so.
type news struct {
	Missing []string `json:"missing,omitempty"`
	// Behind says that the sandbox was used after the save that it came back from.
	Behind bool `json:"behind,omitempty"`
	// Untold has the last saved cell of each kernel that has yet to hear. The name "" stands for commands.
	Untold map[string]int `json:"untold"`
}

func (n *news) clone() *news {
	if n == nil {
		return nil
	}
	return &news{slices.Clone(n.Missing), n.Behind, maps.Clone(n.Untold)}
}

// with adds to older news, which may be nil, what a resume of the state lacks.
func (n *news) with(state *storedState, missing []string, behind bool) *news {
	if len(missing) == 0 && !behind {
		return n
	}
	next := &news{Behind: behind, Untold: map[string]int{"": 0, DefaultKernel: 0}}
	if n != nil {
		missing, next.Behind = slices.Concat(n.Missing, missing), behind || n.Behind
	}
	for _, name := range missing {
		if !slices.Contains(next.Missing, name) {
			next.Missing = append(next.Missing, name)
		}
	}
	next.Missing = bounded(next.Missing)
	maps.Copy(next.Untold, state.Cells)
	return next
}

// takeNews returns what a result must say of the last resume, if anything. The kernel of a command is "".
func (s *Sandbox) takeNews(kernel string) (*Recovery, string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.news
	if n == nil {
		return nil, ""
	}
	cell, untold := n.Untold[kernel]
	if !untold {
		return nil, ""
	}
	delete(n.Untold, kernel)
	delete(n.Untold, "")
	if len(n.Untold) == 0 {
		s.news = nil
	}
	hint := "The sandbox was resumed from saved state."
	switch {
	case n.Behind && cell > 0:
		hint = fmt.Sprintf("The sandbox was stopped unexpectedly, and went back to how it was after cell %d: what was done to variables and files since is lost.", cell)
	case n.Behind:
		hint = "The sandbox was stopped unexpectedly, and went back to its last save: what was done in the seconds before it stopped is lost."
	}
	if len(n.Missing) > 0 {
		hint += " These did not come back, so make them again: " + strings.Join(n.Missing, "; ") + "."
	}
	return &Recovery{AfterCell: cell, Missing: n.Missing, BeforeCell: true}, hint
}
