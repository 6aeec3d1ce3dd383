// Package warnings lets a back end report what fails in the background, where no call can return it.
package warnings

import (
	"log/slog"
	"sync"
)

const maxEarly = 16

// Log writes to the logger that it was given last. A back end learns of its
// manager's logger from each request, so the first few warnings wait for one.
type Log struct {
	mu     sync.Mutex
	logger *slog.Logger
	early  []warning
}

type warning struct {
	message string
	args    []any
}

// Use sets the logger. It ignores nil.
func (l *Log) Use(logger *slog.Logger) {
	if logger == nil {
		return
	}
	l.mu.Lock()
	early := l.early
	l.logger, l.early = logger, nil
	l.mu.Unlock()
	for _, w := range early {
		logger.Warn(w.message, w.args...)
	}
}

// Warn is [slog.Logger.Warn].
func (l *Log) Warn(message string, args ...any) {
	l.mu.Lock()
	logger := l.logger
	if logger == nil && len(l.early) < maxEarly {
		l.early = append(l.early, warning{message, args})
	}
	l.mu.Unlock()
	if logger != nil {
		logger.Warn(message, args...)
	}
}

// LeftOut logs a module that was not preloaded, with the cause, if there is one.
func (l *Log) LeftOut(cause string) {
	if cause != "" {
		l.Warn("left a module out of the default preload", "module", cause)
	}
}

// Removal logs err, if there is one, as a failure to remove part of a sandbox.
func (l *Log) Removal(err error, args ...any) {
	if err != nil {
		l.Warn("cannot remove a sandbox", append(args, "error", err)...)
	}
}
