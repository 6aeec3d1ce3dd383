package e2b

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// notFound is the phrase by which the SDKs tell a dead sandbox from one that is out of reach.
const notFound = "the sandbox was not found: "

func isGone(err error) bool {
	return errors.Is(err, cellar.ErrNotFound) || errors.Is(err, cellar.ErrExpired) || errors.Is(err, cellar.ErrLost) || errors.Is(err, cellar.ErrClosed)
}

// Refuse answers with a problem, in the form in which the SDKs show its text on that route.
func Refuse(x *web.Exchange, problem *api.Problem) {
	c := &call{Exchange: x}
	status, message := problem.Status, problem.Detail
	service, _, _ := strings.Cut(strings.TrimPrefix(x.Request.URL.Path, "/"), "/")
	if isGone(problem) {
		status, message = http.StatusBadGateway, notFound+message
	}
	switch service {
	case "process.Process", "filesystem.Filesystem":
		c.refuseRPC(rpcErrorOf(problem))
	case "execute", "contexts":
		// The JavaScript SDK drops the text of any status but 404 and 502.
		if problem.Code == api.Unsupported {
			status = http.StatusNotFound
		}
		_ = c.Send(status, "text/plain; charset=utf-8", []byte(message))
	case "files", "health":
		_ = c.reply(status, restError{status, message})
	default:
		if isGone(problem) {
			status = http.StatusNotFound
		}
		_ = c.reply(status, restError{status, message})
	}
}

type restError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// rpcError is an error of the Connect protocol.
type rpcError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	status  int
}

var rpcErrors = map[api.Code]rpcError{
	api.Invalid:        {Code: "invalid_argument", status: http.StatusBadRequest},
	api.TooLarge:       {Code: "invalid_argument", status: http.StatusBadRequest},
	api.Unauthorized:   {Code: "unauthenticated", status: http.StatusUnauthorized},
	api.Forbidden:      {Code: "permission_denied", status: http.StatusForbidden},
	api.FilePermission: {Code: "permission_denied", status: http.StatusForbidden},
	api.FileNotFound:   {Code: "not_found", status: http.StatusNotFound},
	api.NotRunning:     {Code: "not_found", status: http.StatusNotFound},
	api.FileExists:     {Code: "already_exists", status: http.StatusConflict},
	api.Full:           {Code: "resource_exhausted", status: http.StatusTooManyRequests},
	// The SDKs would call resource_exhausted a rate limit.
	api.DiskFull:     {Code: "failed_precondition", status: http.StatusBadRequest},
	api.Unsupported:  {Code: "unimplemented", status: http.StatusNotImplemented},
	api.Cancelled:    {Code: "canceled", status: 499},
	api.Timeout:      {Code: "deadline_exceeded", status: http.StatusGatewayTimeout},
	api.SlowClient:   {Code: "deadline_exceeded", status: http.StatusGatewayTimeout},
	api.ShuttingDown: {Code: "unavailable", status: http.StatusServiceUnavailable},
}

func rpcErrorOf(problem *api.Problem) *rpcError {
	if isGone(problem) {
		return &rpcError{"unavailable", notFound + problem.Detail, http.StatusBadGateway}
	}
	failure := cmp.Or(rpcErrors[problem.Code], rpcError{Code: "internal", status: http.StatusInternalServerError})
	failure.Message = problem.Detail
	return &failure
}
