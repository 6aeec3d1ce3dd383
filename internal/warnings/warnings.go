// Package warnings lets a back end report what fails in the background, where no call can return it.
package warnings

import (
	"log/slog"
	"sync/atomic"
)

// Log writes to the logger that it was given last. A back end learns of its
// manager's logger from each request, and is silent before the first.
type Log struct{ logger atomic.Pointer[slog.Logger] }

// Use sets the logger.
func (l *Log) Use(logger *slog.Logger) { l.logger.Store(logger) }

// Warn is [slog.Logger.Warn].
func (l *Log) Warn(message string, args ...any) {
	if logger := l.logger.Load(); logger != nil {
		logger.Warn(message, args...)
	}
}

// Removal logs err, if there is one, as a failure to remove part of a sandbox.
func (l *Log) Removal(err error, args ...any) {
	if err != nil {
		l.Warn("cannot remove a sandbox", append(args, "error", err)...)
	}
}
