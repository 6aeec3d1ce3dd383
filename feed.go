package cellar

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// followerTimeout is how long a command waits for a follower to take one piece of output.
	followerTimeout = 5 * time.Second
	// shortWait is how long a command waits for its first follower, and for slow ones once it has been told to stop.
	shortWait = time.Second
	// pieceCost is what a piece of output takes in memory besides its text.
	pieceCost = 64
)

var errFellBehind = errorf(ErrFull, "the command's output came faster than it was taken, and the command has gone on: follow it again, or send its output to a file")

// feed hands a background command's output to its followers, and keeps what nobody takes.
type feed struct {
	listen func(Output) // from WithOutput, or nil
	limit  int
	// replays says that all output goes into the backlog, and stays there for every follower.
	replays bool
	// opened is closed by open, once a follower has come or had shortWait to do so.
	opened chan struct{}
	open   func()
	// stopping is closed when slow followers are no longer waited for.
	stopping chan struct{}

	mu        sync.Mutex
	followers []*follower
	backlog   []Output
	held      int
}

type follower struct {
	pieces        chan Output
	left, dropped chan struct{}
}

func newFeed(listen func(Output), limit int) *feed {
	opened := make(chan struct{})
	f := &feed{listen: listen, limit: limit, opened: opened, stopping: make(chan struct{}), open: sync.OnceFunc(func() { close(opened) })}
	time.AfterFunc(shortWait, f.open)
	return f
}

// stopWaiting keeps slow followers from holding up the end of a command that was told to stop. It is called once.
func (f *feed) stopWaiting() { time.AfterFunc(shortWait, func() { close(f.stopping) }) }

// lower is called by the goroutine that publishes.
func (f *feed) lower(limit int) { f.limit = min(f.limit, limit) }

func (f *feed) size() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.held
}

// publish is called by one goroutine at a time.
func (f *feed) publish(piece Output) {
	delivered := f.listen != nil
	if delivered {
		f.listen(piece)
	} else if f.size()+len(piece.Text)+pieceCost > f.limit {
		<-f.opened // so that Start and then Follow loses nothing
	}
	for {
		f.mu.Lock()
		followers := slices.Clone(f.followers)
		if f.replays || len(followers) == 0 && !delivered {
			f.keep(piece)
			delivered = true
		}
		f.mu.Unlock()
		for _, follower := range followers {
			delivered = f.offer(follower, piece) || delivered
		}
		if delivered {
			return
		}
	}
}

// keep adds to the backlog, and lets the oldest go. The caller holds mu.
func (f *feed) keep(piece Output) {
	f.backlog = append(f.backlog, piece)
	f.held += len(piece.Text) + pieceCost
	for f.held > f.limit && len(f.backlog) > 1 {
		f.held -= len(f.backlog[0].Text) + pieceCost
		f.backlog[0] = Output{}
		f.backlog = f.backlog[1:]
	}
}

// offer reports whether the follower took the piece. If not, it follows no longer.
func (f *feed) offer(to *follower, piece Output) bool {
	select {
	case to.pieces <- piece:
		return true
	default:
	}
	select {
	case to.pieces <- piece:
		return true
	case <-to.left:
	case <-f.stopping:
	case <-time.After(followerTimeout):
	}
	f.remove(to)
	close(to.dropped)
	return false
}

func (f *feed) remove(gone *follower) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.followers = slices.DeleteFunc(f.followers, func(other *follower) bool { return other == gone })
}

// follow passes output to listen until ended is closed or ctx ends.
func (f *feed) follow(ctx context.Context, ended <-chan struct{}, listen func(Output)) error {
	me := &follower{pieces: make(chan Output), left: make(chan struct{}), dropped: make(chan struct{})}
	f.mu.Lock()
	backlog := slices.Clone(f.backlog)
	if f.followers = append(f.followers, me); !f.replays {
		f.backlog, f.held = nil, 0
	}
	f.mu.Unlock()
	f.open()
	defer close(me.left)
	defer f.remove(me)
	for _, piece := range backlog {
		listen(piece)
	}
	for {
		select {
		case piece := <-me.pieces:
			listen(piece)
			continue
		case <-me.dropped:
		case <-ended:
		case <-ctx.Done():
		}
		select {
		case <-me.dropped:
			return errFellBehind
		default:
			return nil
		}
	}
}
