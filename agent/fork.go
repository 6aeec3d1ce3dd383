package agent

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/cellar/cellar"
)

// Fork returns a copy of the conversation that goes its own way from here, with
// a new key and its own copy of the sandbox's variables and files. Artifacts stay
// with the original. No run may be in progress.
//
// Until its first run, a fork costs only a snapshot. To let users edit an earlier
// message, keep a fork from before each turn, and go on from a fork of that.
func (c *Conversation) Fork(ctx context.Context, manager *cellar.Manager) (*Conversation, error) {
	fork := &Conversation{}
	stored, err := json.Marshal(c)
	if err == nil {
		err = json.Unmarshal(stored, fork)
	}
	if err != nil {
		return nil, err
	}
	fork.Key, fork.Files = strings.ToLower(rand.Text()), slices.Clone(c.Files)
	if c.Snapshot != "" || c.Sandbox.ID == "" {
		return fork, nil
	}
	var snapshot cellar.Snapshot
	sandbox, err := manager.Get(ctx, c.Sandbox.ID)
	if err == nil {
		snapshot, err = sandbox.Snapshot(ctx, "")
	}
	// With the sandbox gone, the fork's model is told so, as the original's would be.
	if err != nil && !errors.Is(err, cellar.ErrNotFound) && !errors.Is(err, cellar.ErrExpired) && !errors.Is(err, cellar.ErrLost) {
		return nil, err
	}
	fork.Snapshot = snapshot.ID
	return fork, nil
}

// openSandbox returns the conversation's sandbox. A fork's first is the one that its model knows.
func (r *run) openSandbox(ctx context.Context) (*cellar.Sandbox, error) {
	c := r.conversation
	if c.Snapshot != "" {
		sandbox, created, err := r.Manager.Open(ctx, c.Key, cellar.Spec{Snapshot: c.Snapshot})
		if err != nil && !errors.Is(err, cellar.ErrNoSnapshot) {
			return nil, err
		} else if err == nil && !created { // a stored fork that is run again starts from the same state
			err = sandbox.Rollback(ctx, c.Snapshot)
		}
		if err == nil {
			c.Sandbox.ID = sandbox.ID()
		} else if !errors.Is(err, cellar.ErrNoSnapshot) {
			return nil, err
		}
		c.Snapshot = ""
	}
	return r.Manager.Sandbox(ctx, c.Key)
}
