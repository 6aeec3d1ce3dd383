package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/cellar/cellar"
)

// ToolStartServer names the tool that starts a web server. It takes "command" and "port".
const ToolStartServer = "start_server"

// ServerTool defines start_server, which [StartServer] carries out.
func ServerTool() Tool {
	return Tool{
		Name: ToolStartServer,
		Description: "Start a web server in run_python's sandbox, such as Streamlit or Vite, and get a link that the user can open in a browser. " +
			"Write its files first. It runs on in the background, and a server that an earlier call started on the same port is replaced.",
		Schema: json.RawMessage(`{"type":"object","properties":{` +
			`"command":{"type":"string","description":"The command line, which must ask for no input. For example: streamlit run app.py --server.headless true"},` +
			`"port":{"type":"integer","description":"The port on which it will listen."}},"required":["command","port"],"additionalProperties":false}`),
	}
}

// StartServer carries out start_server, and returns the model's text. link gives the address of the preview that it makes.
func StartServer(ctx context.Context, sandbox *cellar.Sandbox, command string, port int, link func(*cellar.Sandbox, cellar.Preview) (string, error)) (string, error) {
	// Sent to the background, the server would be no command that the next call can end.
	command = strings.TrimSuffix(strings.TrimSpace(command), "&")
	previews, err := sandbox.Previews(ctx)
	if err != nil {
		return "", err
	}
	var kept *cellar.Preview
	for _, earlier := range previews {
		if earlier.Port != port || earlier.Command == "" {
			continue
		}
		if earlier.Command == command {
			kept = &earlier
		} else if err := sandbox.RevokePreview(ctx, earlier.ID); err != nil { // a visit would bring the old server back
			return "", err
		}
		for _, process := range sandbox.Commands() {
			if process.Line() == earlier.Command {
				process.Kill()
				_, _ = process.Wait(ctx) // if it lives on, the start says that the port is taken
			}
		}
	}
	if _, err := sandbox.StartServer(ctx, command, port); err != nil {
		return "", err
	}
	if kept == nil {
		made, err := sandbox.CreatePreview(ctx, port, command, 0)
		if err != nil {
			return "", err
		}
		kept = &made
	}
	address, err := link(sandbox, *kept)
	return "The server is running. Give the user this link: " + address, err
}

func (r *run) startServer(ctx context.Context, call ToolCall) (outcome, error) {
	var in struct {
		Command string `json:"command"`
		Port    int    `json:"port"`
	}
	if json.Unmarshal([]byte(call.Arguments), &in) != nil || strings.TrimSpace(in.Command) == "" {
		return r.refuse(errors.New(`the arguments of start_server must be a JSON object like {"command": "...", "port": 8000}`)), nil
	}
	code := Code{Source: in.Command, Shell: true}
	r.emit(Event{Kind: EventCode, Code: &code})
	if r.Policy != nil {
		if err := r.Policy(ctx, code); err != nil {
			return r.refuse(fmt.Errorf("refused: %w", err)), ctx.Err()
		}
	}
	var text string
	sandbox, err := r.Manager.Sandbox(ctx, r.conversation.Key)
	if err == nil {
		text, err = StartServer(ctx, sandbox, in.Command, in.Port, r.Link)
	}
	if r.count(err == nil); err != nil {
		return outcome{text: "Failed: " + clipped(err.Error(), maxToolText), failed: true}, ctx.Err()
	}
	return outcome{text: text}, nil
}
