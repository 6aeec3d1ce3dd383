package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"
)

// calls is what the callers have seen while things were being killed.
type calls struct {
	untrue, unclear             faults
	ok, crashed, refused, broke atomic.Int64
}

// A caller holds one conversation after another, and checks every answer.
type caller struct {
	*calls
	name   string
	server *server
	random *rand.Rand
	cells  int
}

// converse makes a sandbox and runs a few cells in it, for as long as it lasts.
func (c *caller) converse(ctx context.Context) {
	client := c.server.client()
	if client.killed.Load() {
		pause(ctx, 10*time.Millisecond)
		return
	}
	made, err := client.create(ctx, object{})
	if err != nil {
		c.explain(client, "create", err)
		return
	}
	history := []string{"none"} // the cells that have run in this kernel
	possible := history
	for range 1 + c.random.IntN(6) {
		c.cells++
		cell := fmt.Sprint(c.name, "-", c.cells)
		got, err := made.run(ctx, c.server.ledger.code(cell, 0.03*c.random.Float64()))
		if err != nil {
			if c.explain(client, "run", err) {
				c.server.ledger.noteRefusal(cell)
			}
			break
		}
		switch got.State {
		case "lost":
			possible = history[:1]
		case "restored":
			possible = history
		}
		c.untrue.add(c.server.ledger.verify(cell, got, possible))
		if got.Status == "ok" {
			c.ok.Add(1)
			history, possible = append(history, cell), []string{cell}
		} else {
			c.crashed.Add(1)
		}
		pause(ctx, time.Duration(c.random.IntN(15))*time.Millisecond) // sometimes long enough for a standby
	}
	if err := made.close(ctx); err != nil {
		c.explain(client, "close", err)
	}
}

// explain counts an error as clear or not, and reports whether it is the server's own answer.
func (c *calls) explain(client *client, action string, err error) (answered bool) {
	refusal, answered := errors.AsType[*problem](err)
	switch {
	case answered && refusal.Code == "lost" && refusal.Detail != "",
		answered && action == "create" && strings.HasPrefix(refusal.Detail, "cannot make a sandbox: "):
		c.refused.Add(1)
	case !answered && client.killed.Load() && !errors.Is(err, context.DeadlineExceeded):
		c.broke.Add(1)
	default:
		c.unclear.add(fmt.Errorf("%s: %w", action, err))
	}
	return answered
}
