package e2b

import (
	"strings"
	"sync"
	"time"

	"github.com/cellar/cellar"
)

const (
	// lineWait is how long the start of a line waits for its end, as long as Jupyter gathers output.
	lineWait    = 200 * time.Millisecond
	maxHeldText = 64 << 10
)

// lineGatherer passes on a cell's output. print writes its text and its newline
// apart, and code that is written for E2B expects them as one piece.
type lineGatherer struct {
	send func(cellar.Output)

	mu    sync.Mutex
	held  cellar.Output
	timer *time.Timer
}

func (g *lineGatherer) add(output cellar.Output) {
	if output.Kind == cellar.OutputClear { // E2B's protocol has no such event
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if output.Kind != g.held.Kind {
		g.release()
	}
	output.Text = g.held.Text + output.Text
	g.held = output
	if output.Text == "" || strings.HasSuffix(output.Text, "\n") || len(output.Text) >= maxHeldText {
		g.release()
	} else if g.timer == nil {
		g.timer = time.AfterFunc(lineWait, g.flush)
	}
}

func (g *lineGatherer) flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release()
}

// release sends what is held. The caller holds mu.
func (g *lineGatherer) release() {
	if g.timer != nil {
		g.timer.Stop()
	}
	if g.held.Kind != "" {
		g.send(g.held)
	}
	g.held, g.timer = cellar.Output{}, nil
}
