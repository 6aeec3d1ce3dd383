package mcp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/picture"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/clip"
	"github.com/cellar/cellar/internal/text/mimetype"
	"github.com/cellar/cellar/internal/text/terminal"
)

const (
	maxFileText = 16 << 10
	// maxFileBlob is what fits in a reply once it is in base64.
	maxFileBlob  = 700 << 10
	maxImageFile = 32 << 20
	// maxFileOffset bounds what is read only to be skipped, which a sparse file makes endless.
	maxFileOffset = 1 << 30
)

type readArguments struct {
	target
	Path   string `json:"path" jsonschema:"The file, relative to run_python's first working directory."`
	Offset *int64 `json:"offset,omitempty" jsonschema:"The byte at which to start."`
	Base64 bool   `json:"base64,omitempty" jsonschema:"Hand the file's bytes to the host application instead of reading them. A file over 700 KiB goes in parts, by offset."`
}

type writeArguments struct {
	target
	Path    string `json:"path" jsonschema:"The file, relative to run_python's first working directory."`
	Content string `json:"content" jsonschema:"All that the file will hold."`
	Base64  bool   `json:"base64,omitempty" jsonschema:"The content is binary data in base64."`
}

type listArguments struct {
	target
	Path string `json:"path,omitempty" jsonschema:"The folder: by default run_python's first working directory."`
}

func (t *tools) addFileTools(server *mcp.Server) {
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

func addFileTool[In targeted](t *tools, server *mcp.Server, act func(context.Context, *cellar.Sandbox, In) ([]mcp.Content, error), tool *mcp.Tool) {
	addTool(t, server, tool, func(ctx context.Context, v *visit, in In) *mcp.CallToolResult {
		ctx, cancel := context.WithTimeout(ctx, t.bounds.MCPAnswerTime)
		defer cancel()
		sandbox, notice, err := t.open(ctx, v.conversation)
		if err != nil {
			return failure(err)
		}
		content, err := act(ctx, sandbox, in)
		result := &mcp.CallToolResult{Content: content}
		if err != nil {
			result = failure(err)
		}
		if notice != "" {
			result.Content = append(result.Content, text(notice)...)
		}
		return result
	})
}

func readFileTool(ctx context.Context, sandbox *cellar.Sandbox, in readArguments) ([]mcp.Content, error) {
	offset := *cmp.Or(in.Offset, new(int64))
	if offset < 0 || offset > maxFileOffset {
		return nil, errors.New("the offset is from 0 to 1 GiB: beyond that, read the file with run_python")
	}
	file, err := sandbox.ReadFile(ctx, in.Path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if _, err := io.CopyN(io.Discard, file, offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if in.Base64 {
		return blobPage(file, in, offset, url.URL{Scheme: "cellar", Host: sandbox.ID(), Path: path.Join("/", in.Path)})
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileText+1))
	if err != nil {
		return nil, err
	} else if offset > 0 || !picture.Is(data) {
		return textPage(data, offset)
	}
	if data, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(data), file), maxImageFile)); err != nil {
		return nil, err
	}
	image, ok := picture.Fit(data, picture.Limits{Side: maxImageSide, Bytes: maxFileBlob})
	if !ok {
		return nil, errors.New("the image is damaged, or over 32 MiB or 32 million pixels: shrink it with run_python, or set base64 to hand it to the host application")
	}
	content := []mcp.Content{&mcp.ImageContent{Data: image.Data, MIMEType: image.MIMEType}}
	if image.Size != image.Original {
		content = append(content, text("[The image was "+describeScaling(image)+".]")...)
	}
	return content, nil
}

func blobPage(file io.Reader, in readArguments, offset int64, address url.URL) ([]mcp.Content, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxFileBlob+1))
	if err != nil {
		return nil, err
	}
	blob := &mcp.ResourceContents{URI: address.String(), MIMEType: mimetype.ByName(in.Path), Blob: data[:min(len(data), maxFileBlob)]}
	content := []mcp.Content{&mcp.EmbeddedResource{Resource: blob}}
	switch {
	case len(data) <= maxFileBlob:
		return content, nil
	case in.Offset == nil: // the caller would take a part for the whole
		return nil, fmt.Errorf("the file is over %s, the most that hosts take at once: read it in parts, starting with offset 0", bytesize.Format(maxFileBlob))
	}
	return append(content, text(goesOn(offset+maxFileBlob))...), nil
}

func goesOn(offset int64) string {
	return fmt.Sprintf("[the file goes on: read it with offset %d]", offset)
}

// textPage returns the start of data, which begins at offset in its file.
func textPage(data []byte, offset int64) ([]mcp.Content, error) {
	end := min(len(data), maxFileText)
	for end < len(data) && end > maxFileText-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	if bytes.IndexByte(data[:end], 0) >= 0 || !strings.HasPrefix(http.DetectContentType(data), "text/") && !utf8.Valid(data[:end]) && offset == 0 {
		return nil, errors.New("the file is neither UTF-8 text nor an image: open it with run_python, or set base64 to hand it to the host application")
	}
	page := cmp.Or(strings.ToValidUTF8(string(data[:end]), "\ufffd"), "(nothing to read)")
	if end < len(data) {
		page += "\n" + goesOn(offset+int64(end))
	}
	return text(page), nil
}

func writeFileTool(ctx context.Context, sandbox *cellar.Sandbox, in writeArguments) ([]mcp.Content, error) {
	content := []byte(in.Content)
	if in.Base64 {
		var err error
		if content, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return nil, fmt.Errorf("the content is not base64 (%w): mend it, or leave base64 out for text", err)
		}
	}
	err := sandbox.WriteFile(ctx, in.Path, bytes.NewReader(content))
	return text(fmt.Sprintf("Wrote %s to %s.", bytesize.Format(int64(len(content))), terminal.Line(in.Path))), err
}

func listFilesTool(ctx context.Context, sandbox *cellar.Sandbox, in listArguments) ([]mcp.Content, error) {
	entries, err := sandbox.ListFiles(ctx, cmp.Or(in.Path, "."), 1)
	lines := make([]string, len(entries))
	for i, entry := range entries {
		about := string(entry.Type)
		if entry.Type == cellar.TypeFile {
			about = bytesize.Format(entry.Size)
		}
		lines[i] = fmt.Sprintf("%s (%s)", terminal.Line(entry.Path), about)
	}
	list, _ := clip.Middle(cmp.Or(strings.Join(lines, "\n"), "(empty folder)"), maxFileText)
	return text(list), err
}
