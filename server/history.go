package server

import (
	"context"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/console"
)

// History remembers the latest cells and commands of each live sandbox, with
// their code and output, for the console. It holds at most 64 MiB for each
// tenant, in memory.
//
// The zero value works. Give its Observe method to the manager, and the History
// itself to [Config].
type History struct{ kept console.History }

// Observe is for [cellar.Config.Observe]. It keeps nothing of a throw-away sandbox.
func (h *History) Observe(ctx context.Context, call cellar.Call) (context.Context, func(*cellar.Result, error)) {
	return h.kept.Observe(ctx, call)
}
