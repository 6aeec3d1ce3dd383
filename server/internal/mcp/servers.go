package mcp

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/server/internal/preview"
)

// baseHeader passes a request's preview.Base on to its tool call, which sees only headers.
const baseHeader = "Cellar-Preview-Base"

type serverArguments struct {
	target
	Command string `json:"command" jsonschema:"The command line, which must ask for no input. For example: streamlit run app.py --server.headless true"`
	Port    int    `json:"port" jsonschema:"The port on which it will listen."`
}

func (t *tools) startServerTool(ctx context.Context, v *visit, in serverArguments) *mcp.CallToolResult {
	ctx, cancel := context.WithTimeout(ctx, t.bounds.MCPAnswerTime)
	defer cancel()
	sandbox, notice, err := t.open(ctx, v.conversation)
	if err != nil {
		return failure(err)
	}
	link := t.localLink
	if !t.stdio {
		base := preview.Base(v.request.Extra.Header.Get(baseHeader))
		if base == "" {
			return failure(errors.New("this server cannot give links, as its operator has not started it with --preview-domain"))
		}
		link = func(sandbox *cellar.Sandbox, p cellar.Preview) (string, error) { return base.Link(sandbox, p), nil }
	}
	reply, err := agent.StartServer(ctx, sandbox, in.Command, in.Port, link)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("the command did not listen on that port in time, and was stopped: check which port it uses")
	}
	result := &mcp.CallToolResult{Content: text(reply)}
	if err != nil {
		result = failure(err)
	}
	if notice != "" {
		result.Content = append(result.Content, text(notice)...)
	}
	return result
}
