//go:build !slim && unix

package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar/cellartest"
	"github.com/cellar/cellar/internal/testing/testenv"
)

func TestRunCallsToolsThatAProgramApproves(t *testing.T) {
	testenv.NeedNamespaces(t)
	type pair struct {
		A int `json:"a"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "sums"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "double"}, func(_ context.Context, _ *mcp.CallToolRequest, in pair) (*mcp.CallToolResult, pair, error) {
		return nil, pair{2 * in.A}, nil
	})
	listening := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	defer listening.Close()
	file := placeFile(t, filepath.Join(t.TempDir(), "mcp.json"), fmt.Sprintf(`{"mcpServers": {"sums": {"url": %q}}}`, listening.URL))
	approver := placeFile(t, filepath.Join(t.TempDir(), "approve"), "#!/bin/sh\ngrep -qv '\"a\":13' || { echo unlucky; exit 1; }\n")
	noError(t, os.Chmod(approver, 0o700))
	complete(t, program(t, "run", "--mcp-config", file, "--mcp-approver", approver,
		"-c", "from cellar_tools import sums\nprint(sums.double(a=21))", "-c", "sums.double(a=13)")).
		exits(1, "ToolError", "not approved: unlucky").prints("{'a': 42}\n")
	invoke(t, &cellartest.Fake{}, "", "serve", "--mcp-config", file, "--mcp-confirm", "*").refuses("--mcp-approver")
	invoke(t, &cellartest.Fake{}, "", "run", "--mcp-allow", "*", "-c", "1").refuses("--mcp-config")
}
