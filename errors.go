package cellar

import (
	"errors"
	"fmt"
)

// Errors that callers can test for with [errors.Is]. File operations also
// return [io/fs.ErrNotExist], [io/fs.ErrExist] and [io/fs.ErrPermission].
var (
	// ErrExpired means that the sandbox reached its idle TTL, maximum life or deadline.
	ErrExpired = errors.New("sandbox expired")
	// ErrClosed means that the sandbox or its manager was closed.
	ErrClosed = errors.New("sandbox closed")
	// ErrLost means that the sandbox died or stopped answering.
	ErrLost = errors.New("sandbox lost")
	// ErrNotFound means that no sandbox has the given id.
	ErrNotFound = errors.New("no such sandbox")
	// ErrFull means that a cap on sandboxes, kernels, commands or waiting calls
	// was reached, or that a command's follower fell behind.
	ErrFull = errors.New("at capacity")
	// ErrServerFull comes with ErrFull, ErrLost or ErrDiskFull when the cause is
	// that all sandboxes together have used up the memory or the disk. See [Budget].
	ErrServerFull = errors.New("the server was full")
	// ErrUnsupported means that the back end lacks a feature that was asked for.
	ErrUnsupported = errors.ErrUnsupported
	// ErrInvalid means that an argument is malformed.
	ErrInvalid = errors.New("invalid argument")
	// ErrTooLarge means that a cell is over the limit on code.
	ErrTooLarge = errors.New("too large")
	// ErrInputClosed means that a command takes no more input.
	ErrInputClosed = errors.New("input closed")
	// ErrPortClosed means that nothing listens on a port in the sandbox.
	ErrPortClosed = errors.New("port closed")
	// ErrNoPreview means that a preview is unknown, has expired or was revoked.
	ErrNoPreview = errors.New("no such preview")
	// ErrDiskFull means that the sandbox has no room for a file, or the store none for a save.
	ErrDiskFull = errors.New("sandbox disk full")
	// ErrPaused means that a call that does not count as use met a paused sandbox.
	ErrPaused = errors.New("sandbox paused")
	// ErrNoSnapshot means that the tenant has no snapshot with the given id or name.
	ErrNoSnapshot = errors.New("no such snapshot")
	// ErrDamaged means that saved state fails its checksum.
	ErrDamaged = errors.New("saved state damaged")
)

// explained is a sentinel with a whole message of its own.
type explained struct {
	kind    error
	message string
}

func (e *explained) Error() string { return e.message }
func (e *explained) Unwrap() error { return e.kind }

func errorf(kind error, format string, args ...any) error {
	return &explained{kind, fmt.Sprintf(format, args...)}
}

// isGone reports whether err says that a sandbox no longer exists.
func isGone(err error) bool {
	return errors.Is(err, ErrExpired) || errors.Is(err, ErrClosed) || errors.Is(err, ErrLost) || errors.Is(err, ErrNotFound)
}
