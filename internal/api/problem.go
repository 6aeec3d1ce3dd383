package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/cellar/cellar"
)

// ProblemType is the media type of a [Problem].
const ProblemType = "application/problem+json"

// Problem is an RFC 9457 problem document. As an error, it wraps the library's error for its code.
type Problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   Code   `json:"code" jsonschema:"What to branch on."`
	Detail string `json:"detail" jsonschema:"The cause and the fix."`
}

// Code is a kind of problem.
type Code string

// The kinds of problem.
const (
	Invalid          Code = "invalid"
	Unauthorized     Code = "unauthorized"
	Forbidden        Code = "forbidden"
	FilePermission   Code = "file_permission"
	NotFound         Code = "not_found"
	FileNotFound     Code = "file_not_found"
	NotRunning       Code = "not_running"
	NoRoute          Code = "no_route"
	MethodNotAllowed Code = "method_not_allowed"
	SlowClient       Code = "slow_client"
	FileExists       Code = "file_exists"
	Cancelled        Code = "cancelled"
	Closed           Code = "closed"
	Expired          Code = "expired"
	Lost             Code = "lost"
	TooLarge         Code = "too_large"
	Full             Code = "full"
	Internal         Code = "internal"
	Unsupported      Code = "unsupported"
	ShuttingDown     Code = "shutting_down"
	Timeout          Code = "timeout"
	DiskFull         Code = "disk_full"
	IsPaused         Code = "paused"
	SnapshotNotFound Code = "snapshot_not_found"
	PreviewNotFound  Code = "preview_not_found"
	PortClosed       Code = "port_closed"
	Damaged          Code = "damaged"
)

type kind struct {
	code   Code
	status int
	err    error
}

// kinds is searched in order, so the library's own errors come before the general ones that they may also wrap.
var kinds = []kind{
	{Expired, http.StatusGone, cellar.ErrExpired},
	{Lost, http.StatusGone, cellar.ErrLost},
	{Closed, http.StatusConflict, cellar.ErrClosed},
	{NotFound, http.StatusNotFound, cellar.ErrNotFound},
	{SnapshotNotFound, http.StatusNotFound, cellar.ErrNoSnapshot},
	{Damaged, http.StatusUnprocessableEntity, cellar.ErrDamaged},
	{IsPaused, http.StatusConflict, cellar.ErrPaused},
	{PreviewNotFound, http.StatusNotFound, cellar.ErrNoPreview},
	{PortClosed, http.StatusBadGateway, cellar.ErrPortClosed},
	{Full, http.StatusTooManyRequests, cellar.ErrFull},
	{TooLarge, http.StatusRequestEntityTooLarge, cellar.ErrTooLarge},
	{DiskFull, http.StatusInsufficientStorage, cellar.ErrDiskFull},
	{Invalid, http.StatusBadRequest, cellar.ErrInvalid},
	{Unsupported, http.StatusNotImplemented, cellar.ErrUnsupported},
	{FileNotFound, http.StatusNotFound, fs.ErrNotExist},
	{FileExists, http.StatusConflict, fs.ErrExist},
	{FilePermission, http.StatusForbidden, fs.ErrPermission},
	{Cancelled, http.StatusConflict, context.Canceled},
	{Timeout, http.StatusGatewayTimeout, context.DeadlineExceeded},
	{Unauthorized, http.StatusUnauthorized, nil},
	{Forbidden, http.StatusForbidden, nil},
	{NotRunning, http.StatusNotFound, nil},
	{NoRoute, http.StatusNotFound, nil},
	{MethodNotAllowed, http.StatusMethodNotAllowed, nil},
	{SlowClient, http.StatusRequestTimeout, nil},
	{ShuttingDown, http.StatusServiceUnavailable, nil},
}

func (c Code) kind() kind {
	for _, kind := range kinds {
		if kind.code == c {
			return kind
		}
	}
	return kind{Internal, http.StatusInternalServerError, nil}
}

// Errorf returns a problem of this kind.
func (c Code) Errorf(format string, args ...any) *Problem {
	status := c.kind().status
	return &Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Code: c, Detail: fmt.Sprintf(format, args...)}
}

// ProblemOf returns the problem that stands for err.
func ProblemOf(err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	}
	for _, kind := range kinds {
		if kind.err != nil && errors.Is(err, kind.err) {
			return kind.code.Errorf("%v", err)
		}
	}
	return Internal.Errorf("%v", err)
}

func (p *Problem) Error() string { return p.Detail }
func (p *Problem) Unwrap() error { return p.Code.kind().err }
