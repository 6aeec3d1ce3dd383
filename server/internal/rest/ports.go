package rest

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/internal/pipe"
)

func dialPort(x *exchange) error {
	sandbox, err := x.Sandbox()
	if err != nil {
		return err
	}
	port, err := strconv.Atoi(x.Request.PathValue("port"))
	if err != nil {
		return api.Invalid.Errorf("the port is %.20q: give a number", x.Request.PathValue("port"))
	}
	if !strings.EqualFold(x.Request.Header.Get("Upgrade"), "websocket") {
		return api.Invalid.Errorf("this route is a WebSocket: connect with a client for those, or make a preview for plain HTTP")
	}
	if err := x.HoldConnection(); err != nil {
		return err
	}
	inside, err := sandbox.Dial(x.Ctx, port)
	if err != nil {
		return err
	}
	defer func() { _ = inside.Close() }()
	socket, err := websocket.Accept(x.Writer, x.Request, nil)
	if err != nil {
		return nil //nolint:nilerr // Accept has answered
	}
	outside, closed := pipe.OverWebSocket(x.Site.Stopping, socket)
	// A server that keeps silent would otherwise hold the sandbox in use for a client that has gone.
	defer context.AfterFunc(closed, func() { _ = inside.SetReadDeadline(time.Now()) })()
	pipe.Join(inside, outside)
	return nil
}
