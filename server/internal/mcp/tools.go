package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/server/internal/preview"
	"github.com/cellar/cellar/server/internal/tenancy"
	"github.com/cellar/cellar/server/internal/web"
)

const (
	aboutHandles = "Each result gives the handle of its sandbox. Pass that as `sandbox` in every later call, to any of these tools: " +
		"a call without it may get an empty sandbox."
	aboutHandle = "The handle from an earlier result. Leave it out only in the first call."
)

// tools runs one tenant's tool calls.
type tools struct {
	stopping context.Context
	manager  *cellar.Manager
	toolbox  *tenancy.Toolbox
	bounds   *web.Bounds
	stdio    bool
	// localLink serves previews where there is no HTTP server to do that.
	localLink preview.Linker
	// hold, if set, bounds what a run holds in memory until its result has been cut down to a reply.
	hold func() (cellar.Option, func())

	mu            sync.Mutex
	sessions      map[string]*session      // by id
	conversations map[string]*conversation // by handle
	images        []keptImages             // oldest first
}

func newTools(stopping context.Context, manager *cellar.Manager, toolbox *tenancy.Toolbox, bounds *web.Bounds) *tools {
	return &tools{
		stopping: stopping, manager: manager, toolbox: toolbox, bounds: bounds, localLink: preview.LocalLinks(stopping, manager),
		sessions: map[string]*session{}, conversations: map[string]*conversation{},
	}
}

// target is the argument that every tool has.
type target struct {
	Sandbox string `json:"sandbox,omitempty"`
}

type targeted interface{ handle() string }

func (t target) handle() string { return t.Sandbox }

func (t *tools) server() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "cellar", Title: "Cellar", Version: "1"}, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	facts := agent.ManagerFacts(t.manager)
	openWorld := facts.Spec.Network.Enabled() || !facts.Capabilities.Has(cellar.FeatureIsolation)
	output := outputSchema()
	for _, tool := range facts.Tools() {
		var input jsonschema.Schema
		if err := json.Unmarshal(tool.Schema, &input); err != nil {
			panic(err)
		}
		if tool.Name != agent.ToolPythonExec {
			input.Properties["sandbox"] = handleSchema()
		}
		server.AddTool(&mcp.Tool{
			Name: tool.Name, Description: tool.Description, InputSchema: &input, OutputSchema: output,
			Annotations: &mcp.ToolAnnotations{OpenWorldHint: &openWorld},
		}, t.runTool)
	}
	addTool(t, server, &mcp.Tool{
		Name: "wait", OutputSchema: output, Annotations: &mcp.ToolAnnotations{DestructiveHint: new(false), OpenWorldHint: new(false)},
		Description: "Go on waiting for code or a command that was still running when its call returned, and get its result.",
	}, t.waitTool)
	addTool(t, server, &mcp.Tool{
		Name: "show_images", Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)},
		Description: "Show the charts and other images of the latest result that had some. Use it only if you could not see them there.",
	}, t.showImagesTool)
	if facts.Capabilities.Has(cellar.FeatureState) && facts.Capabilities.Has(cellar.FeatureFiles) {
		t.addFileTools(server)
	}
	if facts.Capabilities.Has(cellar.FeaturePorts) {
		tool := agent.ServerTool()
		addTool(t, server, &mcp.Tool{Name: tool.Name, Description: tool.Description, Annotations: &mcp.ToolAnnotations{OpenWorldHint: &openWorld}}, t.startServerTool)
	}
	server.AddReceivingMiddleware(t.trackSessions, t.completeList)
	return server
}

func handleSchema() *jsonschema.Schema {
	return &jsonschema.Schema{Type: "string", Description: aboutHandle}
}

// addTool adds a tool whose arguments are the fields of In.
func addTool[In targeted](t *tools, server *mcp.Server, tool *mcp.Tool, act func(context.Context, *visit, In) *mcp.CallToolResult) {
	input, err := jsonschema.For[In](nil)
	if err != nil {
		panic(err)
	}
	input.Properties["sandbox"], tool.InputSchema = handleSchema(), input
	if offset := input.Properties["offset"]; offset != nil { // some providers refuse a list of types
		offset.Type, offset.Types = "integer", nil
	}
	// Not the SDK's own check, which refuses the null that models send for an argument that they leave out.
	resolved, err := input.Resolve(nil)
	if err != nil {
		panic(err)
	}
	server.AddTool(tool, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		in, err := decode[In](request.Params.Arguments, resolved)
		if err != nil {
			return failure(err), nil
		}
		return t.call(ctx, request, in.handle(), func(ctx context.Context, v *visit) *mcp.CallToolResult { return act(ctx, v, in) }), nil
	})
}

func decode[In any](arguments json.RawMessage, schema *jsonschema.Resolved) (in In, err error) {
	given := map[string]any{}
	if len(arguments) > 0 {
		err = errors.Join(json.Unmarshal(arguments, &given), json.Unmarshal(arguments, &in))
	}
	for name, value := range given {
		if value == nil {
			delete(given, name)
		}
	}
	if err == nil {
		err = schema.Validate(given)
	}
	if err != nil {
		err = errors.New("the arguments do not fit the tool's schema: " + err.Error())
	}
	return in, err
}

// call runs a tool in its conversation, and puts the handle in the result.
func (t *tools) call(ctx context.Context, request *mcp.CallToolRequest, handle string, act func(context.Context, *visit) *mcp.CallToolResult) *mcp.CallToolResult {
	ctx, v, leave, err := t.join(ctx, request, handle)
	if err != nil {
		return failure(err)
	}
	defer leave()
	result := *act(ctx, v)
	c := v.conversation
	note := "[sandbox: " + c.handle + "]"
	mayHaveAnother := v.fresh && (!t.stdio || t.manager.HasStateDir())
	t.mu.Lock()
	if v.fresh && c.sandbox == nil && result.IsError && result.StructuredContent == nil {
		t.mu.Unlock()
		return &result // a handle to nothing would only lead the model away from its own
	}
	if mayHaveAnother && c.sandbox != nil {
		note += " No handle was given, so this sandbox started empty. Pass the handle as `sandbox` to keep its variables and files."
	}
	if len(c.waiting) > 0 {
		note += " A result is still to come: call `wait` with this handle to get it, and do not run that code again."
	}
	t.mu.Unlock()
	result.Content = withNote(result.Content, note)
	if fields, has := result.StructuredContent.(structured); readsOnlyOnePart(request.ClientInfo()) {
		result.StructuredContent = nil
	} else if has {
		_, advice, _ := strings.Cut(note, "]")
		fields.Sandbox, fields.Note = c.handle, strings.TrimSpace(fields.Note+advice)
		if mayHaveAnother && fields.Error != nil && fields.Error.Name == "NameError" {
			fields.State = "" // "kept" would say that the variable never existed
		}
		result.StructuredContent = fields
	}
	return &result
}

// withNote adds a text of its own, so that a value or a file's content stays exact. But a
// result with images is one text and then those, which programs rely on.
func withNote(content []mcp.Content, note string) []mcp.Content {
	first, isText := content[0].(*mcp.TextContent)
	if _, isImage := content[len(content)-1].(*mcp.ImageContent); isText && isImage {
		return append(text(first.Text+"\n"+note), content[1:]...)
	}
	return append(slices.Clip(content), text(note)...)
}

// readsOnlyOnePart knows the hosts that give their model nothing else of a result that has structured content.
func readsOnlyOnePart(host *mcp.Implementation) bool {
	return host != nil && slices.ContainsFunc([]string{"claude-code", "codex-mcp-client", "opencode", "Visual Studio Code"},
		func(name string) bool { return strings.HasPrefix(host.Name, name) })
}

// completeList names the packages when the tools are asked for, so that a handshake does not wait for a sandbox.
func (t *tools) completeList(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		list, ok := result.(*mcp.ListToolsResult)
		if !ok || err != nil {
			return result, err
		}
		// Closing a session waits for its requests, and an environment can take minutes to build.
		ctx, cancel := context.WithTimeout(ctx, t.bounds.MCPAnswerTime)
		defer cancel()
		defer context.AfterFunc(t.stopping, cancel)()
		described := t.toolbox.Tools(ctx, "")
		asked, _ := request.(*mcp.ListToolsRequest)
		list.CacheScope = "private" // it depends on the host, and tells of the operator's set-up
		for i, shared := range list.Tools {
			tool := *shared
			if j := slices.IndexFunc(described, func(other agent.Tool) bool { return other.Name == tool.Name }); j >= 0 {
				tool.Description = described[j].Description
			}
			if tool.Name == agent.ToolRunPython { // before the lists, as some hosts cut a long description
				first, rest, _ := strings.Cut(tool.Description, ". ")
				tool.Description = first + ". " + aboutHandles + " " + rest
			}
			if asked != nil && readsOnlyOnePart(asked.ClientInfo()) {
				tool.OutputSchema = nil // which would promise structured content
			}
			list.Tools[i] = &tool
		}
		return list, nil
	}
}

func text(text string) []mcp.Content { return []mcp.Content{&mcp.TextContent{Text: text}} }

// failure is a result and not a protocol error, as the model can often mend it.
func failure(err error) *mcp.CallToolResult {
	message, _ := clip.Middle(err.Error(), maxStructuredText)
	return &mcp.CallToolResult{Content: text(message), IsError: true}
}
