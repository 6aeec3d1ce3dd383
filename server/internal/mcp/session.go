package mcp

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
)

// conversation is an MCP session's hold on its sandbox.
type conversation struct {
	ctx     context.Context
	cancel  context.CancelFunc
	manager *cellar.Manager
	// key is not the session's id, which must stay out of lists of sandboxes.
	key string

	mu      sync.Mutex
	sandbox *cellar.Sandbox
}

// join returns the session's conversation, and a context that also ends with it.
func (t *mcpTools) join(ctx context.Context, session *mcp.ServerSession) (context.Context, *conversation, func()) {
	t.mu.Lock()
	c := t.conversations[session.ID()]
	if c == nil {
		c = &conversation{manager: t.manager, key: "mcp-" + rand.Text()}
		c.ctx, c.cancel = context.WithCancel(t.stopping)
		t.conversations[session.ID()] = c
		go func() {
			_ = session.Wait()
			t.end(session.ID())
		}()
	}
	t.mu.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.ctx, cancel)
	return ctx, c, func() {
		stop()
		cancel()
	}
}

// open returns the sandbox, or a new one with a notice for the model if it has ended.
func (c *conversation) open(ctx context.Context) (sandbox *cellar.Sandbox, notice string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.ctx.Err(); err != nil {
		return nil, "", err
	}
	if sandbox, err = c.manager.Sandbox(ctx, c.key); err != nil {
		return nil, "", err
	}
	if c.sandbox != nil && c.sandbox.ID() != sandbox.ID() {
		notice = sandbox.Replaces(c.sandbox.ID())
	}
	c.sandbox = sandbox
	return sandbox, notice, nil
}

func (c *conversation) close() {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sandbox != nil {
		_ = c.sandbox.Close()
		// No one will have this key again. Without lasting workspaces, there is nothing to remove.
		_ = c.manager.RemoveWorkspace(context.Background(), c.key)
		c.sandbox = nil
	}
}

// end stops a session's calls and closes its sandbox.
func (t *mcpTools) end(session string) {
	t.mu.Lock()
	c := t.conversations[session]
	t.mu.Unlock()
	if c == nil {
		return
	}
	c.close()
	t.mu.Lock()
	delete(t.conversations, session)
	t.mu.Unlock()
}

func (t *mcpTools) endAll() {
	t.mu.Lock()
	sessions := slices.Collect(maps.Keys(t.conversations))
	t.mu.Unlock()
	var closers sync.WaitGroup
	for _, session := range sessions {
		closers.Go(func() { t.end(session) })
	}
	closers.Wait()
}
