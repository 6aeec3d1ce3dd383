package remote

import (
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/coder/websocket"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/pipe"
)

func (i *instance) Dial(ctx context.Context, port int) (net.Conn, error) {
	if err := i.Err(); err != nil {
		return nil, err
	}
	i.paused.Store(false)
	c := i.client
	socket, response, err := websocket.Dial(ctx, fmt.Sprintf("%s%s/ports/%d", c.base, i.path, port), //nolint:bodyclose // Dial does
		&websocket.DialOptions{HTTPClient: c.http, HTTPHeader: http.Header{"Authorization": {c.authorization}}})
	if err != nil && response != nil && response.StatusCode >= http.StatusMultipleChoices {
		return nil, i.note(c.refusal(response))
	} else if err != nil {
		return nil, fmt.Errorf("cannot open a WebSocket to the server at %s: %w", c.base, err)
	}
	conn, _ := pipe.OverWebSocket(context.WithoutCancel(ctx), socket)
	return conn, nil
}

func (i *instance) Resize(ctx context.Context, pid int, size cellar.TerminalSize) error {
	err := i.call(ctx, http.MethodPost, fmt.Sprintf("/commands/%d/resize", pid), size, nil)
	if isNotRunning(err) {
		return nil
	}
	return err
}
