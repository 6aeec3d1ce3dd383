package mcp

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/terminal"
)

const (
	progressGap = 100 * time.Millisecond
	// progressHeartbeat keeps a host from giving up on quiet code.
	progressHeartbeat = 5 * time.Second
	maxProgressText   = 1 << 10
)

// progress tells a host the latest output of a running call, without making the call wait.
type progress struct {
	wake chan struct{}
	stop func()

	mu     sync.Mutex
	latest string
}

func reportProgress(ctx context.Context, session *mcp.ServerSession, token any) *progress {
	stopped, done := make(chan struct{}), make(chan struct{})
	p := &progress{wake: make(chan struct{}, 1), stop: func() {
		close(stopped)
		<-done // no notification may follow the result
	}}
	go func() {
		defer close(done)
		for count := 1.0; ; count++ {
			select {
			case <-stopped:
				return
			case <-p.wake:
			case <-time.After(progressHeartbeat):
			}
			_ = session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: count, Message: p.take()})
			select {
			case <-stopped:
				return
			case <-time.After(progressGap):
			}
		}
	}()
	return p
}

func (p *progress) output(output cellar.Output) {
	if output.Text == "" {
		return
	}
	p.mu.Lock()
	p.latest += output.Text
	p.latest = p.latest[max(0, len(p.latest)-maxProgressText):]
	p.mu.Unlock()
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (p *progress) take() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	text := terminal.Render(strings.ToValidUTF8(p.latest, ""))
	p.latest = ""
	return text
}
