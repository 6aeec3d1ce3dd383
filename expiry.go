package cellar

import (
	"context"
	"time"
)

// Renew restarts the idle TTL. A ttl other than 0 also replaces its length.
func (s *Sandbox) Renew(ctx context.Context, ttl time.Duration) error {
	if err := checkTime("TTL", ttl); err != nil {
		return err
	}
	return s.use(ctx, controlTimeout, func(ctx context.Context, instance Instance) error {
		s.mu.Lock()
		if ttl != 0 {
			s.ttl = ttl
		}
		ttl = s.ttl
		s.setTimer()
		s.mu.Unlock()
		return instance.Renew(ctx, ttl)
	})
}

// SetDeadline has the sandbox end at that time, with ErrExpired, however busy it
// is. A later call moves the deadline either way, and the zero time removes it.
// The idle TTL and Limits.MaxLife still hold. Where sandboxes outlive the
// manager (see [Finder]), it returns ErrUnsupported.
func (s *Sandbox) SetDeadline(deadline time.Time) error {
	if !s.manager.keeper.keepsDeadlines() {
		return errorf(ErrUnsupported, "the %s back end cannot move a sandbox's deadline: give it a maximum life, or a TTL", s.manager.capabilities.Name)
	}
	if err := s.check(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deadline = deadline
	s.setTimer()
	return s.cause
}

// setTimer is for when the expiry may have come nearer. The caller holds mu.
func (s *Sandbox) setTimer() {
	switch {
	case s.phase == phaseEnded && s.timer != nil:
		s.timer.Stop()
	case s.phase == phaseEnded:
	case s.timer == nil:
		s.timer = time.AfterFunc(time.Until(s.expires()), func() { _ = s.endIf(s.expired) })
	default:
		s.timer.Reset(time.Until(s.expires()))
	}
}

// expires is when the sandbox ends unless it is used. The caller holds mu.
func (s *Sandbox) expires() time.Time {
	expires := s.lastUsed.Add(s.ttl)
	if s.calls > 0 {
		expires = time.Now().Add(s.ttl)
	}
	if life := s.request.Spec.Limits.MaxLife; life > 0 && s.created.Add(life).Before(expires) {
		expires = s.created.Add(life)
	}
	if !s.deadline.IsZero() && s.deadline.Before(expires) {
		return s.deadline
	}
	return expires
}

// expired says which time is up, or else sets the timer again. The caller holds mu.
func (s *Sandbox) expired() error {
	switch life := s.request.Spec.Limits.MaxLife; {
	case time.Until(s.expires()) > 0:
		s.setTimer()
		return nil
	case life > 0 && time.Since(s.created) >= life:
		return errorf(ErrExpired, "the sandbox expired at its maximum life of %v", life)
	case !s.deadline.IsZero() && !time.Now().Before(s.deadline):
		return errorf(ErrExpired, "the sandbox expired at its deadline")
	}
	return s.manager.keeper.letGo(s, errorf(ErrExpired, "the sandbox expired after %v without use", s.ttl))
}
