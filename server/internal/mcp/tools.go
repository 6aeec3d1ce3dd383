package mcp

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/propagation"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/server/internal/schema"
	"github.com/cellar/cellar/server/internal/tenancy"
)

const (
	maxImages = 16
	// maxImageSize is 5 MiB in base64, the most that model providers commonly take.
	maxImageSize = 5 << 20 / 4 * 3
	// maxStructuredText bounds each text in a structured result, which some hosts give to the model.
	maxStructuredText  = 8 << 10
	maxStructuredItems = 50
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// mcpTools runs one tenant's tool calls.
type mcpTools struct {
	stopping context.Context
	manager  *cellar.Manager
	toolbox  *tenancy.Toolbox
	// hold, if set, bounds what a call holds in memory until its context ends, which is after its answer has left.
	hold func() (cellar.Option, func())

	mu            sync.Mutex
	conversations map[string]*conversation // by session id
}

func newMCPTools(stopping context.Context, manager *cellar.Manager, toolbox *tenancy.Toolbox) *mcpTools {
	return &mcpTools{stopping: stopping, manager: manager, toolbox: toolbox, conversations: map[string]*conversation{}}
}

func (t *mcpTools) server() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "cellar", Title: "Cellar", Version: "1"}, &mcp.ServerOptions{
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}},
	})
	facts := agent.ManagerFacts(t.manager)
	openWorld := facts.Spec.Network.Enabled() || !facts.Capabilities.Has(cellar.FeatureIsolation)
	output, err := schema.Of(reflect.TypeFor[cellar.Result](), false)
	if err != nil {
		panic(err) // a field of Result has no JSON form
	}
	for _, tool := range facts.Tools() {
		server.AddTool(&mcp.Tool{
			Name: tool.Name, Description: tool.Description, InputSchema: tool.Schema, OutputSchema: output,
			Annotations: &mcp.ToolAnnotations{OpenWorldHint: &openWorld},
		}, t.runCode)
	}
	if facts.Capabilities.Has(cellar.FeatureState) && facts.Capabilities.Has(cellar.FeatureFiles) {
		t.addFileTools(server)
	}
	server.AddReceivingMiddleware(t.namePackages)
	return server
}

// namePackages completes the descriptions when they are asked for, so that a
// handshake does not wait for a sandbox.
func (t *mcpTools) namePackages(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		if list, ok := result.(*mcp.ListToolsResult); ok && err == nil {
			// Closing a session waits for its requests, and an environment can take minutes to build.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(t.stopping, cancel)()
			for _, described := range t.toolbox.Tools(ctx, "") {
				if i := slices.IndexFunc(list.Tools, func(tool *mcp.Tool) bool { return tool.Name == described.Name }); i >= 0 {
					tool := *list.Tools[i]
					tool.Description = described.Description
					list.Tools[i] = &tool
				}
			}
		}
		return result, err
	}
}

func (t *mcpTools) runCode(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	result, err := t.run(ctx, request)
	if err != nil { // the model can often mend it, so it is a result and not a protocol error
		failure := &mcp.CallToolResult{}
		failure.SetError(err)
		return failure, nil
	}
	text := &mcp.TextContent{Text: agent.FormatResult(result)}
	images, omitted := imagesOf(result.Displays)
	if omitted > 0 {
		text.Text += fmt.Sprintf("\n[%d images are not shown: a result holds at most %d, of up to 3.75 MiB each]", omitted, maxImages)
	}
	return &mcp.CallToolResult{
		Content: append([]mcp.Content{text}, images...), StructuredContent: abridge(*result), IsError: result.Status != cellar.StatusOK,
	}, nil
}

func (t *mcpTools) run(ctx context.Context, request *mcp.CallToolRequest) (*cellar.Result, error) {
	code, err := agent.ToolCall{Name: request.Params.Name, Arguments: string(request.Params.Arguments)}.Code()
	if err != nil {
		return nil, err
	}
	var options []cellar.Option
	if t.hold != nil {
		reserve, release := t.hold()
		context.AfterFunc(ctx, release)
		options = append(options, reserve)
	}
	ctx, conversation, leave := t.join(ctx, request.Session)
	defer leave()
	if request.Extra != nil {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.HeaderCarrier(request.Extra.Header))
	}
	if token := request.Params.GetProgressToken(); token != nil {
		progress := reportProgress(ctx, request.Session, token)
		defer progress.stop()
		options = append(options, cellar.WithOutput(progress.output))
	}
	if request.Params.Name == agent.ToolPythonExec {
		return t.manager.RunOnce(ctx, cellar.Job{Code: code.Source}, options...)
	}
	sandbox, _, err := conversation.open(ctx)
	if err != nil {
		return nil, err
	}
	run := sandbox.Shell
	if !code.Shell {
		run, options = sandbox.Run, append(options, cellar.WithCheckpoint())
	}
	return run(ctx, code.Source, options...)
}

func imagesOf(displays []cellar.Display) (images []mcp.Content, omitted int) {
	for _, display := range displays {
		for _, mimeType := range imageTypes {
			size := len(display.Text(mimeType))
			if size == 0 {
				continue
			}
			var image *mcp.ImageContent
			if size <= 2*maxImageSize && len(images) < maxImages { // otherwise it is not worth decoding
				image = imageOf(display.Bytes(mimeType))
			}
			if image != nil {
				images = append(images, image)
			} else {
				omitted++
			}
			break
		}
	}
	return images, omitted
}

// imageOf goes by the bytes, as a provider refuses a whole conversation over one mislabelled image.
func imageOf(data []byte) *mcp.ImageContent {
	if mimeType := http.DetectContentType(data); slices.Contains(imageTypes, mimeType) && len(data) <= maxImageSize {
		return &mcp.ImageContent{Data: data, MIMEType: mimeType}
	}
	return nil
}

// abridge makes a result fit for a model's eyes: short, and without base64.
func abridge(result cellar.Result) cellar.Result {
	for _, text := range []*string{&result.Stdout, &result.Stderr, &result.Text} {
		var cut int64
		*text, cut = clip.Middle(*text, maxStructuredText)
		result.TruncatedBytes += cut
	}
	if result.Error != nil {
		exception := *result.Error
		exception.Message, _ = clip.Middle(exception.Message, maxStructuredText/4)
		exception.Traceback, _ = clip.Middle(exception.Traceback, maxStructuredText)
		result.Error = &exception
	}
	displays, files := result.Displays, result.Files
	result.Displays, result.Files = nil, nil
	for _, display := range displays[:min(len(displays), maxStructuredItems)] {
		plain, _ := clip.Middle(display.Text("text/plain"), max(256, maxStructuredText/len(displays)))
		result.Displays = append(result.Displays, cellar.Display{"text/plain": plain})
	}
	for _, file := range files[:min(len(files), maxStructuredItems)] {
		file.Content = nil
		result.Files = append(result.Files, file)
	}
	result.DroppedDisplays += len(displays) - len(result.Displays)
	result.DroppedFiles += len(files) - len(result.Files)
	return result
}
