package cellar

import "github.com/cellar/cellar/internal/snapshots"

type news = snapshots.News

// takeNews returns what a result must say of the last resume, if anything. The kernel of a command is "".
func (s *Sandbox) takeNews(kernel string) (*Recovery, string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n, cell := s.news, 0
	if teller, ok := s.instance.(snapshots.Teller); ok {
		if n = teller.TakeNews(kernel); n == nil {
			return nil, ""
		} else if queue := s.kernels[kernel]; queue != nil { // this is the kernel's first cell since then
			cell = max(queue.cell-1, 0)
		}
	} else if n == nil {
		return nil, ""
	} else if cell = n.Untold[kernel]; !n.Tell(kernel) {
		return nil, ""
	} else if len(n.Untold) == 0 {
		s.news = nil
	}
	return &Recovery{AfterCell: cell, Missing: n.Missing, BeforeCell: true}, n.Hint(cell, s.request.Workspace != "")
}
