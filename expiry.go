package cellar

import (
	"context"
	"time"
)

// pauseRetry is the least time before an idle sandbox that could not be saved is tried again.
const pauseRetry = 30 * time.Second

var errRetention = errorf(ErrExpired, "the sandbox expired, having been paused for as long as saved state is kept")

// Renew restarts the idle TTL. A ttl other than 0 also replaces its length.
func (s *Sandbox) Renew(ctx context.Context, ttl time.Duration) error {
	if err := checkTime("TTL", ttl); err != nil {
		return err
	}
	return s.call(ctx, uses|reads, controlTimeout, func(ctx context.Context, instance Instance) error {
		s.mu.Lock()
		if ttl != 0 && ttl != s.ttl {
			s.ttl = ttl
			s.saveSoon()
		}
		ttl = s.ttl
		s.setTimer()
		s.mu.Unlock()
		return instance.Renew(ctx, ttl)
	})
}

// SetDeadline has the sandbox end at that time, with ErrExpired, however busy it
// is; with [Spec.AutoPause] it is paused instead. A later call moves the deadline
// either way, and the zero time removes it. The idle TTL and Limits.MaxLife still
// hold. Where sandboxes outlive the manager (see [Finder]), it returns ErrUnsupported.
func (s *Sandbox) SetDeadline(deadline time.Time) error {
	if !s.manager.keeper.keepsDeadlines() {
		return errorf(ErrUnsupported, "the %s back end cannot move a sandbox's deadline: give it a maximum life, or a TTL", s.manager.capabilities.Name)
	}
	_, err := s.whenRunning(context.Background(), true, func() error {
		s.deadline = deadline
		s.setTimer()
		return nil
	})
	if err != nil {
		return err
	}
	// Or after a crash, the old deadline would end it. One in the past may have done so by now.
	if err := s.saveSettings(context.Background()); !isGone(err) {
		return err
	}
	return nil
}

// setTimer is for when the expiry may have come nearer. The caller holds mu.
func (s *Sandbox) setTimer() {
	switch {
	case s.phase == phaseEnded:
		for _, timer := range []*time.Timer{s.timer, s.saveTimer} {
			if timer != nil {
				timer.Stop()
			}
		}
	case s.timer == nil:
		s.timer = time.AfterFunc(time.Until(s.expires()), func() { _ = s.endIf(s.expired) })
	default:
		s.timer.Reset(time.Until(s.expires()))
	}
}

// expires is when the sandbox ends or pauses, unless it is used. The caller holds mu.
func (s *Sandbox) expires() time.Time {
	expires := s.lastUsed.Add(s.ttl)
	switch {
	case s.phase == phasePaused:
		expires = s.pausedUntil
	case s.calls > 0, s.phase != phaseRunning && s.phase != phaseEnded:
		expires = time.Now().Add(s.ttl)
	case expires.Before(s.pauseFailed.Add(pauseRetry)):
		expires = s.pauseFailed.Add(pauseRetry)
	}
	if !s.deadline.IsZero() && s.deadline.Before(expires) {
		expires = s.deadline
	}
	return s.withinLife(expires)
}

// withinLife returns the time at which the sandbox must end, if that is earlier. The caller holds mu.
func (s *Sandbox) withinLife(until time.Time) time.Time {
	if life := s.request.Spec.Limits.MaxLife; life > 0 && s.created.Add(life).Before(until) {
		until = s.created.Add(life)
	}
	if !s.deadline.IsZero() && s.deadline.Before(until) && !s.request.Spec.AutoPause {
		return s.deadline
	}
	return until
}

// pausesWhenIdle reports whether this process pauses the sandbox where it would otherwise end it for being idle.
func (s *Sandbox) pausesWhenIdle() bool {
	return s.saved.durable || s.request.Spec.AutoPause && s.manager.keeper.keepsDeadlines()
}

// expired says which time is up, or else begins a pause or sets the timer again. The caller holds mu.
func (s *Sandbox) expired() error {
	life, overdue := s.request.Spec.Limits.MaxLife, !s.deadline.IsZero() && !time.Now().Before(s.deadline)
	switch {
	case time.Until(s.expires()) > 0:
		s.setTimer()
	case life > 0 && time.Since(s.created) >= life:
		return errorf(ErrExpired, "the sandbox expired at its maximum life of %v", life)
	case overdue && !s.request.Spec.AutoPause:
		return errorf(ErrExpired, "the sandbox expired at its deadline")
	case overdue:
		s.deadline = time.Time{}
		s.setTimer()
		s.cancelForeground(context.DeadlineExceeded)
		go s.pauseUnasked(func(ctx context.Context) error { return s.manager.keeper.pause(ctx, s) })
	case s.phase == phasePaused:
		return errRetention
	case s.pausesWhenIdle():
		since := s.lastUsed
		go s.pauseUnasked(func(ctx context.Context) error { return s.pauseIdle(ctx, since) })
	default:
		return s.manager.keeper.letGo(s, errorf(ErrExpired, "the sandbox expired after %v without use", s.ttl))
	}
	return nil
}

// pauseUnasked makes a pause that has no caller to hear of its failure.
func (s *Sandbox) pauseUnasked(pause func(context.Context) error) {
	ctx := s.manager.closing
	if err := s.manager.inTurn(ctx, func() error { return pause(ctx) }); err != nil && ctx.Err() == nil && !isGone(err) {
		s.logFailure("cannot pause a sandbox, so it stays in memory", err)
	}
}
