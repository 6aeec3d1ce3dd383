package kubernetes

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"time"

	"github.com/cellar/cellar"
)

// Every replica talks to a pod directly, so one could run a cell after another had saved the
// pod for a pause, and that cell would be lost in silence. So they take turns, through the
// lease: any number may change the sandbox, or one may save it. A dead replica's turn runs out.
const (
	turnLife = 30 * time.Second
	// turnMargin is how long before its end a turn is no longer relied on, as clocks differ.
	turnMargin = 10 * time.Second
	// linger is how long a replica keeps its turn, so that a burst of cells writes the lease once.
	linger = 2 * time.Second
	// maxSaveRest is the longest time between saves in the background, which one that keeps failing comes to.
	maxSaveRest = 5 * time.Minute
)

var (
	errPaused = explained{cellar.ErrPaused, "the sandbox is paused, and looking does not resume it: use it first"}
	errTaken  = errors.New("it is another's turn")
	errMoved  = errors.New("the sandbox was paused, reset or rolled back meanwhile: try again")
	errNoNeed = errors.New("there is no need to save the sandbox")
)

// saver is the replica whose turn it is to save.
type saver struct {
	Who   string    `json:"who"`
	Until time.Time `json:"until"`
	// Captured says that the sandbox may be changed again, and Overtaken that it has been.
	Captured  bool `json:"captured,omitempty"`
	Overtaken bool `json:"overtaken,omitempty"`
}

// turn is this process's right to change the sandbox.
type turn struct {
	pod          string // "" if it has none
	since, until time.Time
	shared       bool // with another replica, which must get its chance to save
}

// dropStaleTurns forgets the replicas that have died.
func (k *kept) dropStaleTurns() {
	maps.DeleteFunc(k.Users, func(_ string, until time.Time) bool { return time.Now().After(until) })
	if k.Saver != nil && time.Now().After(k.Saver.Until) {
		k.Saver = nil
	}
}

// retry calls try, with turnLock held, until it is no longer another's turn.
func (s *sandbox) retry(ctx context.Context, try func() error) error {
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, retryDelay) {
		if err := s.lock(ctx, s.turnLock); err != nil {
			return err
		}
		err := try()
		if <-s.turnLock; !errors.Is(err, errTaken) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(delay):
		}
	}
}

// enter resumes the sandbox if need be, and returns its pod for a call that may change it, until leave.
func (s *sandbox) enter(ctx context.Context) (p *pod, leave func(), err error) {
	for range maxConflicts {
		if p, err = s.awake(ctx); err != nil || !s.kept {
			return p, func() {}, err
		}
		if err = s.retry(ctx, func() error { return s.takeTurn(ctx, p) }); !errors.Is(err, errMoved) {
			break
		}
		p.Detach()
	}
	return p, func() { s.changing.Add(-1) }, s.learn(err)
}

// takeTurn needs turnLock.
func (s *sandbox) takeTurn(ctx context.Context, p *pod) error {
	s.tend(ctx) // or cells that follow each other at once would never be saved
	if s.turn.pod != p.name || time.Until(s.turn.until) < turnMargin {
		next := turn{pod: p.name, since: time.Now(), until: time.Now().Add(turnLife)}
		// A request that was given up on could take a turn that nobody gives back.
		r, err := s.update(context.WithoutCancel(ctx), func(r *record) error {
			k := r.Kept
			if r.pod != p.name {
				return errMoved
			} else if k.dropStaleTurns(); k.Saver != nil && !k.Saver.Captured {
				return errTaken
			} else if k.Saver != nil {
				k.Saver.Overtaken = true
			}
			if k.Users == nil {
				k.Users = map[string]time.Time{}
			}
			k.Users[s.self] = next.until
			k.Behind, r.used, next.shared = true, time.Now(), len(k.Users) > 1
			return nil
		})
		if err != nil {
			return err
		}
		s.turn = next
		s.untold.Store(&r.Kept.Untold)
	}
	s.changing.Add(1)
	s.saveSoon()
	return nil
}

// saveSoon has the sandbox saved in the background, and the turn looked after. It needs turnLock.
func (s *sandbox) saveSoon() {
	if s.saveDue.IsZero() && s.backend.cluster.bucket != nil {
		s.saveDue = time.Now().Add(max(linger, s.saveRest))
	}
	if !s.tending {
		s.tending = true
		go s.keepTending()
	}
}

func (s *sandbox) keepTending() {
	for tending := true; tending; {
		time.Sleep(retryDelay)
		if s.lock(s.life, s.turnLock) != nil {
			return
		}
		s.tend(s.life)
		s.tending = s.turn.pod != "" || !s.saveDue.IsZero()
		tending = s.tending
		<-s.turnLock
	}
}

// tend does what is due: it begins a save, or gives back or renews the turn. It needs turnLock.
func (s *sandbox) tend(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	switch idle := s.changing.Load() == 0; {
	case idle && !s.saveDue.IsZero() && time.Now().After(s.saveDue):
		s.beginBackgroundSave(ctx)
	case s.turn.pod == "":
	case idle && (s.turn.shared || time.Since(s.turn.since) > linger):
		s.endTurn(ctx)
	case time.Until(s.turn.until) < turnLife-turnMargin/2:
		until := time.Now().Add(turnLife)
		_, err := s.update(ctx, func(r *record) error {
			if _, has := r.Kept.Users[s.self]; !has {
				return errMoved
			}
			r.Kept.Users[s.self] = until
			return nil
		})
		if err == nil {
			s.turn.until = until
		} else if errors.Is(err, errMoved) {
			s.turn = turn{}
		}
	}
}

// endTurn needs turnLock.
func (s *sandbox) endTurn(ctx context.Context) {
	if s.turn.pod != "" {
		s.turn = turn{}
		_, _ = s.update(ctx, func(r *record) error { // if that fails, it runs out
			delete(r.Kept.Users, s.self)
			return nil
		})
	}
}

// claim takes the turn to save, if that is wanted, and returns the record. It needs turnLock.
func (s *sandbox) claim(ctx context.Context, wanted func(*record) bool) (*record, error) {
	if s.changing.Load() > 0 {
		return nil, errTaken
	}
	who := rand.Text()
	r, err := s.update(context.WithoutCancel(ctx), func(r *record) error {
		k := r.Kept
		k.dropStaleTurns()
		delete(k.Users, s.self)
		switch {
		case k.Saver != nil && k.Saver.Who == who: // client-go repeated a request that was stored
		case r.paused():
			return errPaused
		case !wanted(r):
			return errNoNeed
		case len(k.Users) > 0 || k.Saver != nil:
			return errTaken
		}
		k.Saver = &saver{Who: who, Until: time.Now().Add(turnLife)}
		return nil
	})
	if err != nil {
		s.endTurn(context.WithoutCancel(ctx))
	}
	s.turn = turn{}
	return r, err
}

// asSaver changes the record if the claim that r holds still stands.
func (s *sandbox) asSaver(ctx context.Context, claimed *record, change func(*record)) error {
	_, err := s.update(ctx, func(r *record) error {
		if r.Kept.Saver == nil || r.Kept.Saver.Who != claimed.Kept.Saver.Who {
			return errMoved
		}
		change(r)
		return nil
	})
	return err
}

// holdClaim renews a claim until ctx ends, and lets the others go on once captured is closed.
func (s *sandbox) holdClaim(ctx context.Context, claimed *record, captured <-chan struct{}) {
	for open := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-captured:
			captured, open = nil, true
		case <-time.After(turnMargin / 2):
		}
		_ = s.asSaver(ctx, claimed, func(r *record) { r.Kept.Saver.Until, r.Kept.Saver.Captured = time.Now().Add(turnLife), open })
	}
}

func (s *sandbox) update(ctx context.Context, change func(*record) error) (*record, error) {
	return s.backend.cluster.updateRecord(ctx, s.lease, s.id, change)
}
