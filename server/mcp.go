package server

import (
	"context"
	"io"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/server/internal/mcp"
)

// ServeMCP speaks MCP on a pair of streams, such as stdin and stdout, until in
// or ctx ends. The session has one sandbox, which is closed by then unless the manager keeps state.
func ServeMCP(ctx context.Context, manager *cellar.Manager, in io.Reader, out io.Writer) error {
	return mcp.Serve(ctx, manager, in, out)
}
