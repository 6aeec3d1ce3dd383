// Package calling lets a host function know which cell has called it.
package calling

import (
	"context"
	"sync/atomic"
)

// Cell is a cell in progress.
type Cell struct {
	Sandbox, Key, Tenant string
	// ToolCalls counts its calls to the tools of MCP servers.
	ToolCalls atomic.Int64
}

type key struct{}

// With returns the cell's context.
func With(ctx context.Context, cell *Cell) context.Context {
	return context.WithValue(ctx, key{}, cell)
}

// Of returns nil for a call that a thread makes between cells.
func Of(ctx context.Context) *Cell {
	cell, _ := ctx.Value(key{}).(*Cell)
	return cell
}
