package mcp

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
)

const never = 100 * 365 * 24 * time.Hour

// conversation is what a handle stands for: a sandbox, and those that replace it.
type conversation struct {
	ctx     context.Context
	cancel  context.CancelFunc
	handle  string
	opening sync.Mutex // held while the sandbox is made or closed

	// These are guarded by tools.mu.
	sandbox  *cellar.Sandbox
	session  *session // that started it, while that lasts
	named    bool     // a call has given its handle
	visits   int      // tool calls so far
	users    int      // tool calls and runs in progress
	lastUsed time.Time
	timer    *time.Timer // forgets it once it has long been idle
	waiting  []*run      // those that have outlasted their tool call, oldest first
}

// keyOf keeps the handle itself out of logs and lists of sandboxes.
func keyOf(handle string) string {
	sum := sha256.Sum256([]byte(handle))
	return fmt.Sprintf("mcp-%x", sum[:16])
}

// forgetAfter is longer than a sandbox lasts, so that the model is told about the expiry.
func (t *tools) forgetAfter() time.Duration { return t.manager.Spec().Limits.TTL + 2*time.Hour }

// visit is one tool call's hold on a conversation.
type visit struct {
	conversation *conversation
	request      *mcp.CallToolRequest
	fresh        bool // the call gave no handle, and started the conversation
}

// join finds a call's conversation: the handle's, else the session's, else a new one.
// The context that it returns also ends with that, and with the session.
func (t *tools) join(ctx context.Context, request *mcp.CallToolRequest, handle string) (_ context.Context, _ *visit, leave func(), _ error) {
	handle = strings.TrimSpace(handle)
	if err := t.checkHandle(ctx, handle); err != nil {
		return nil, nil, nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	s, c := t.sessionOf(request.Session), t.conversations[handle]
	if handle == "" && s != nil && s.conversation != nil && s.conversation.ctx.Err() == nil {
		c = s.conversation
	}
	v := &visit{conversation: c, request: request, fresh: c == nil && handle == ""}
	if v.fresh {
		c = t.remember("sbx_" + strings.ToLower(rand.Text()))
		c.session = s
	} else if c == nil {
		c = t.remember(handle)
	}
	v.conversation, c.named = c, c.named || handle != ""
	c.visits++
	t.countUsers(c, 1)

	ctx, cancel := context.WithCancel(ctx)
	stops := []func() bool{context.AfterFunc(c.ctx, cancel)}
	if s != nil {
		stops = append(stops, context.AfterFunc(s.ctx, cancel))
		if s.conversation == nil || v.fresh {
			s.conversation = c
		}
	}
	return ctx, v, func() {
		for _, stop := range stops {
			stop()
		}
		cancel()
		t.mu.Lock()
		defer t.mu.Unlock()
		t.countUsers(c, -1)
	}, nil
}

// checkHandle refuses a handle that this tenant was not given, so that a model cannot choose one that others could guess.
func (t *tools) checkHandle(ctx context.Context, handle string) error {
	t.mu.Lock()
	known := t.conversations[handle] != nil
	t.mu.Unlock()
	if handle == "" || known {
		return nil
	}
	// Another replica, or an earlier process, may have given it out.
	infos, err := t.manager.List(ctx)
	if key := keyOf(handle); err != nil || slices.ContainsFunc(infos, func(info cellar.Info) bool { return info.Key == key }) {
		return err
	}
	return fmt.Errorf("there is no sandbox %.64q, so nothing was done: copy the handle from an earlier result, "+
		"or if its sandbox has ended, leave sandbox out and run the set-up code again", handle)
}

// remember starts a conversation. The caller holds mu.
func (t *tools) remember(handle string) *conversation {
	if len(t.conversations) >= t.bounds.MaxMCPSessions {
		t.forgetOldest()
	}
	c := &conversation{handle: handle}
	c.ctx, c.cancel = context.WithCancel(t.stopping)
	c.timer = time.AfterFunc(never, func() { t.forgetIdle(c) })
	t.conversations[handle] = c
	return c
}

// forgetIdle drops a conversation that has long been unused. A sandbox that is
// still there, as a paused one is, stays, and its handle finds it again.
func (t *tools) forgetIdle(c *conversation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.users == 0 && (c.session == nil || hasEnded(c.sandbox)) {
		t.forget(c)
	}
}

// forget needs mu.
func (t *tools) forget(c *conversation) {
	c.cancel()
	if t.conversations[c.handle] == c {
		delete(t.conversations, c.handle)
	}
	if hasEnded(c.sandbox) {
		go t.end(c)
	}
}

// forgetOldest drops a conversation that has no sandbox now. The manager's cap bounds the others. The caller holds mu.
func (t *tools) forgetOldest() {
	var oldest *conversation
	for _, c := range t.conversations {
		if c.users == 0 && (oldest == nil || c.lastUsed.Before(oldest.lastUsed)) && hasEnded(c.sandbox) {
			oldest = c
		}
	}
	if oldest != nil {
		t.forget(oldest)
	}
}

func hasEnded(sandbox *cellar.Sandbox) bool {
	if sandbox == nil {
		return true
	}
	select {
	case <-sandbox.Done():
		return true
	default:
		return false
	}
}

// countUsers needs mu.
func (t *tools) countUsers(c *conversation, users int) {
	c.users, c.lastUsed = c.users+users, time.Now()
	if c.timer.Stop(); c.users == 0 && c.ctx.Err() == nil && !t.stdio {
		c.timer.Reset(t.forgetAfter())
	}
	t.markEvictable(c)
}

// markEvictable says how soon the sandbox gives way when its tenant has no room for another. The caller holds mu.
func (t *tools) markEvictable(c *conversation) {
	switch {
	case c.sandbox == nil:
	case t.stdio, c.users > 0, c.session != nil && c.session.streams > 0:
		c.sandbox.SetEvictable(never)
	case c.visits > 1, len(c.waiting) > 0:
		c.sandbox.SetEvictable(t.bounds.MCPAbandonedAfter)
	default: // a model that never passes its handle leaves one of these behind at each call
		c.sandbox.SetEvictable(0)
	}
}

// open returns the sandbox, or a new one with a notice for the model if it has ended.
func (t *tools) open(ctx context.Context, c *conversation) (sandbox *cellar.Sandbox, notice string, err error) {
	c.opening.Lock()
	defer c.opening.Unlock()
	if err := c.ctx.Err(); err != nil {
		return nil, "", err
	}
	if sandbox, err = t.manager.Sandbox(ctx, keyOf(c.handle)); err != nil {
		return nil, "", err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.sandbox != nil {
		notice = sandbox.Replaces(c.sandbox.ID())
	}
	c.sandbox = sandbox
	return sandbox, notice, nil
}

// end stops a conversation's calls and closes its sandbox.
func (t *tools) end(c *conversation) {
	c.cancel()
	c.opening.Lock()
	defer c.opening.Unlock()
	t.mu.Lock()
	sandbox := c.sandbox
	c.sandbox = nil
	c.timer.Stop()
	t.mu.Unlock()
	if sandbox != nil {
		_ = sandbox.Close()
		// No one will have this key again. Without lasting workspaces, there is nothing to remove.
		_ = t.manager.RemoveWorkspace(context.Background(), keyOf(c.handle))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conversations[c.handle] == c {
		delete(t.conversations, c.handle)
	}
}

// close ends the conversations. One that a model may come back to with its handle is left
// to the manager, as its sandbox may outlast this process.
func (t *tools) close() {
	var closers sync.WaitGroup
	t.mu.Lock()
	for _, c := range slices.Collect(maps.Values(t.conversations)) {
		if c.cancel(); !t.manager.HasStateDir() && (t.stdio || c.session != nil && !c.named) {
			closers.Go(func() { t.end(c) })
		}
		c.timer.Stop()
	}
	t.mu.Unlock()
	closers.Wait()
}
