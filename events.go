package cellar

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// EventKind names a step in a sandbox's life.
type EventKind string

// The kinds of event. A sandbox begins with one of the first two, and ends with one of the last four.
const (
	EventMade       EventKind = "made"
	EventAttached   EventKind = "attached" // another process made it
	EventReset      EventKind = "reset"
	EventPaused     EventKind = "paused"
	EventResumed    EventKind = "resumed"
	EventRolledBack EventKind = "rolled back" // which leaves it paused, until the resume that follows
	EventClosed     EventKind = "closed"
	EventExpired    EventKind = "expired"
	EventLost       EventKind = "lost"
	EventDetached   EventKind = "detached" // it lives on without this process
)

// Event tells [Config.OnEvent] of a step in a sandbox's life.
type Event struct {
	Kind    EventKind
	Time    time.Time
	Sandbox Info
	// Totals is what the sandbox has used up to this step.
	Totals Totals
	// Cause says why the sandbox ended, and is nil for other events.
	Cause error
}

// detached marks the cause of an ending after which the sandbox lives on.
type detached struct{ error }

func (d detached) Unwrap() error { return d.error }

func endingOf(cause error) EventKind {
	_, livesOn := errors.AsType[detached](cause)
	switch {
	case livesOn:
		return EventDetached
	case errors.Is(cause, ErrClosed):
		return EventClosed
	case errors.Is(cause, ErrExpired):
		return EventExpired
	}
	return EventLost
}

// announce passes on the sandbox's events, in order and with no lock held, so that a listener may use the sandbox.
func (s *Sandbox) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.announcing {
		return
	}
	s.announcing = true
	for len(s.events) > 0 {
		event := s.events[0]
		s.events = s.events[1:]
		s.mu.Unlock()
		s.manager.record(event)
		s.mu.Lock()
	}
	s.announcing = false
}

// record logs an event, as the usage record of its sandbox.
func (s *shared) record(event Event) {
	level := slog.LevelInfo
	if event.Kind == EventLost {
		level = slog.LevelWarn
	}
	attributes := []slog.Attr{slog.String("sandbox", event.Sandbox.ID), slog.String("tenant", event.Sandbox.Tenant)}
	attributes = append(attributes, slog.Int64("executions", event.Totals.Executions), slog.Int64("cpu_ms", event.Totals.CPUTime.Milliseconds()),
		slog.Int64("running_ms", event.Totals.RunningTime.Milliseconds()), slog.Int64("peak_memory_bytes", event.Totals.PeakMemory))
	if s.config.LogKeys {
		attributes = append(attributes, slog.String("key", event.Sandbox.Key), slog.Any("metadata", event.Sandbox.Metadata))
	}
	if event.Cause != nil {
		attributes = append(attributes, slog.String("cause", event.Cause.Error()))
	}
	s.config.Logger.LogAttrs(context.Background(), level, "sandbox "+string(event.Kind), attributes...)
	if s.config.OnEvent != nil {
		s.config.OnEvent(event)
	}
}
