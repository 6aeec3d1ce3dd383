package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/mimetype"
	"github.com/cellar/cellar/internal/text/terminal"
)

const (
	maxFileText = 16 << 10
	maxFileBlob = 8 << 20
	// maxFileOffset bounds what is read only to be skipped, which a sparse file makes endless.
	maxFileOffset = 1 << 30
)

type readArguments struct {
	Path   string `json:"path" jsonschema:"The file, relative to the working directory."`
	Offset int64  `json:"offset,omitempty" jsonschema:"The byte at which to start reading text."`
	Base64 bool   `json:"base64,omitempty" jsonschema:"Hand the whole file, of up to 8 MiB, to the host application instead of reading it."`
}

type writeArguments struct {
	Path    string `json:"path" jsonschema:"The file, relative to the working directory."`
	Content string `json:"content" jsonschema:"All that the file will hold."`
	Base64  bool   `json:"base64,omitempty" jsonschema:"The content is binary data in base64."`
}

type listArguments struct {
	Path string `json:"path,omitempty" jsonschema:"The folder: the working directory by default."`
}

func (t *mcpTools) addFileTools(server *mcp.Server) {
	reads := &mcp.ToolAnnotations{ReadOnlyHint: true, OpenWorldHint: new(false)}
	addFileTool(t, server, readFileTool, &mcp.Tool{
		Name: "read_file", Annotations: reads,
		Description: "Read a file in run_python's sandbox: text 16 KiB at a time, or a PNG, JPEG, GIF or WebP image.",
	})
	addFileTool(t, server, writeFileTool, &mcp.Tool{
		Name: "write_file", Annotations: &mcp.ToolAnnotations{IdempotentHint: true, OpenWorldHint: new(false)},
		Description: "Write a file in run_python's sandbox. It makes missing folders, and replaces a file of that name.",
	})
	addFileTool(t, server, listFilesTool, &mcp.Tool{
		Name: "list_files", Annotations: reads,
		Description: "List a folder in run_python's sandbox.",
	})
}

func addFileTool[In any](t *mcpTools, server *mcp.Server, act func(context.Context, *cellar.Sandbox, In) (mcp.Content, error), tool *mcp.Tool) {
	mcp.AddTool(server, tool, func(ctx context.Context, request *mcp.CallToolRequest, in In) (*mcp.CallToolResult, any, error) {
		ctx, conversation, leave := t.join(ctx, request.Session)
		defer leave()
		sandbox, notice, err := conversation.open(ctx)
		if err != nil {
			return nil, nil, err
		}
		content, err := act(ctx, sandbox, in)
		result := &mcp.CallToolResult{}
		if err != nil {
			result.SetError(err)
		} else {
			result.Content = []mcp.Content{content}
		}
		if notice != "" {
			result.Content = append(result.Content, &mcp.TextContent{Text: notice})
		}
		return result, nil, nil
	})
}

func readFileTool(ctx context.Context, sandbox *cellar.Sandbox, in readArguments) (mcp.Content, error) {
	if in.Offset < 0 || in.Offset > maxFileOffset || in.Offset > 0 && in.Base64 {
		return nil, errors.New("the offset is for text only, and from 0 to 1 GiB: beyond that, read the file with run_python")
	}
	file, err := sandbox.ReadFile(ctx, in.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if _, err := io.CopyN(io.Discard, file, in.Offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileText+1))
	if err == nil && (in.Base64 || in.Offset == 0 && imageOf(data) != nil) {
		data, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(data), file), maxFileBlob+1))
	}
	switch {
	case err != nil:
		return nil, err
	case in.Base64 && len(data) > maxFileBlob:
		return nil, fmt.Errorf("the file is over %s: compress or split it with run_python", bytesize.Format(maxFileBlob))
	case in.Base64:
		address := url.URL{Scheme: "cellar", Host: sandbox.ID(), Path: path.Join("/", in.Path)}
		return &mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: address.String(), MIMEType: mimetype.ByName(in.Path), Blob: data}}, nil
	}
	if image := imageOf(data); image != nil && in.Offset == 0 {
		return image, nil
	}
	return textPage(data, in.Offset)
}

// textPage returns the start of data, which begins at offset in its file.
func textPage(data []byte, offset int64) (mcp.Content, error) {
	end := min(len(data), maxFileText)
	for end < len(data) && end > maxFileText-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	if bytes.IndexByte(data[:end], 0) >= 0 {
		return nil, errors.New("the file is neither UTF-8 text nor an image of up to 3.75 MiB: open it with run_python")
	}
	text := cmp.Or(strings.ToValidUTF8(string(data[:end]), "\ufffd"), "(nothing to read)")
	if end < len(data) {
		text += fmt.Sprintf("\n[the file goes on: read it with offset %d]", offset+int64(end))
	}
	return &mcp.TextContent{Text: text}, nil
}

func writeFileTool(ctx context.Context, sandbox *cellar.Sandbox, in writeArguments) (mcp.Content, error) {
	content := []byte(in.Content)
	if in.Base64 {
		var err error
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return nil, fmt.Errorf("the content is not base64 (%w): mend it, or leave base64 out for text", err)
		}
	}
	err := sandbox.WriteFile(ctx, in.Path, bytes.NewReader(content))
	return &mcp.TextContent{Text: fmt.Sprintf("Wrote %s to %s.", bytesize.Format(int64(len(content))), terminal.Line(in.Path))}, err
}

func listFilesTool(ctx context.Context, sandbox *cellar.Sandbox, in listArguments) (mcp.Content, error) {
	entries, err := sandbox.ListFiles(ctx, cmp.Or(in.Path, "."), 1)
	lines := make([]string, len(entries))
	for i, entry := range entries {
		about := string(entry.Type)
		if entry.Type == cellar.TypeFile {
			about = bytesize.Format(entry.Size)
		}
		lines[i] = fmt.Sprintf("%s (%s)", terminal.Line(entry.Path), about)
	}
	text, _ := clip.Middle(cmp.Or(strings.Join(lines, "\n"), "(empty folder)"), maxFileText)
	return &mcp.TextContent{Text: text}, err
}
