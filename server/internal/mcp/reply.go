package mcp

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/terminal"
	"github.com/cellar/cellar/server/internal/schema"
)

const (
	// maxReply is under the 1 MB that hosts take, by enough for the notes and the envelope.
	maxReply = 970_000
	// maxStructuredText bounds each text in a structured result, which some hosts give to the model.
	maxStructuredText  = 8 << 10
	maxStructuredItems = 50

	statusRunning cellar.Status = "running"
)

// structured is a reply's structured content. It must do for a model whose host shows it nothing else.
type structured struct {
	cellar.Result
	Output  string `json:"output,omitempty" jsonschema:"If there are displays: all of the result as text, in order, with Markdown and tables."`
	Sandbox string `json:"sandbox" jsonschema:"The handle to pass in later calls."`
	Note    string `json:"note,omitempty" jsonschema:"What to do next."`
}

func outputSchema() *jsonschema.Schema {
	output, err := schema.Of(reflect.TypeFor[structured](), false)
	if err != nil {
		panic(err) // a field of Result has no JSON form
	}
	status := output.Properties["status"]
	status.Enum = append(status.Enum, statusRunning)
	return output
}

// replyTo returns a result as its text, followed by its images.
func replyTo(result *cellar.Result) *mcp.CallToolResult {
	fields := structured{Result: abridge(*result)}
	reply := &mcp.CallToolResult{IsError: result.Status != cellar.StatusOK}
	write := func(images selection) {
		said := agent.FormatResultUnseen(result, func(display int) bool { return !images.shown[display] }) + images.notes
		if len(result.Displays) > 0 {
			fields.Output = said
		}
		if len(images.content) > 0 {
			fields.Note = "If you cannot see the images, call `show_images`."
		}
		reply.Content, reply.StructuredContent = append(text(said), images.content...), fields
	}
	write(selection{})
	if found := imagesIn(result.Displays); len(found) > 0 {
		encoded, _ := json.Marshal(reply)
		write(selectImages(found, (maxReply-len(encoded))/4*3))
	}
	return reply
}

func replySoFar(stdout, stderr string, took time.Duration) *mcp.CallToolResult {
	result := cellar.Result{Status: cellar.StatusOK, Stdout: stdout, Stderr: stderr, DurationMS: float64(took.Milliseconds())}
	said := fmt.Sprintf("[Still running after %.0fs. Output so far:]\n%s", took.Seconds(), agent.FormatResult(&result))
	result.Status = statusRunning
	return &mcp.CallToolResult{Content: text(said), StructuredContent: structured{Result: abridge(result)}}
}

// abridge makes a result fit for a model's eyes: short, as a terminal would show it, and without base64.
func abridge(result cellar.Result) cellar.Result {
	shorten := func(text string, size int) (string, int64) { return clip.Middle(terminal.Render(text), size) }
	stdout := result.Stdout
	for _, text := range []*string{&result.Stdout, &result.Stderr, &result.Text} {
		var cut int64
		*text, cut = shorten(*text, maxStructuredText)
		result.TruncatedBytes += cut
	}
	if result.Stdout != stdout || len(result.Displays) > maxStructuredItems {
		result.DisplayOffsets = nil
	}
	result.Hint, _ = shorten(result.Hint, maxStructuredText/2)
	if result.Error != nil {
		exception := *result.Error
		exception.Message, _ = shorten(exception.Message, maxStructuredText/4)
		exception.Traceback, _ = shorten(exception.Traceback, maxStructuredText)
		result.Error = &exception
	}
	if result.Recovery != nil {
		recovery := *result.Recovery
		recovery.Missing = firstFew(recovery.Missing, strings.Clone)
		recovery.Reason, _ = shorten(recovery.Reason, maxStructuredText/8)
		result.Recovery = &recovery
	}
	result.RefusedHosts = firstFew(result.RefusedHosts, strings.Clone)

	displays := result.Displays
	result.Displays = nil
	for _, display := range displays[:min(len(displays), maxStructuredItems)] {
		plain, _ := shorten(display.Text("text/plain"), max(256, maxStructuredText/len(displays)))
		result.Displays = append(result.Displays, cellar.Display{"text/plain": plain})
	}
	result.DroppedDisplays += len(displays) - len(result.Displays)

	files, dropped := agent.OwnFiles(&result)
	result.Files = firstFew(files, func(file cellar.File) string { return file.Path })
	result.DroppedFiles = dropped + len(files) - len(result.Files)
	return result
}

// firstFew returns as many items as a structured result has room for.
func firstFew[T any](items []T, name func(T) string) []T {
	size := 0
	for i, item := range items {
		if size += len(name(item)); i == maxStructuredItems || size > maxStructuredText {
			return items[:i]
		}
	}
	return items
}
