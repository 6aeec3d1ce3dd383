package server

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	pngformat "image/png"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
)

func pictureOf(width, height int, noisy bool) string {
	picture := image.NewGray(image.Rect(0, 0, width, height))
	if noisy {
		_, _ = rand.NewChaCha8([32]byte{}).Read(picture.Pix)
	}
	var data strings.Builder
	_ = pngformat.Encode(&data, picture)
	return data.String()
}

func inBase64(data string) string { return base64.StdEncoding.EncodeToString([]byte(data)) }

// imagesOf checks a result against the limits of hosts, and counts its images.
func imagesOf(t *testing.T, result *mcp.CallToolResult) (count int) {
	t.Helper()
	if encoded, _ := json.Marshal(result); len(encoded) > 999_000 {
		t.Errorf("the result is %d bytes", len(encoded))
	}
	for _, content := range result.Content {
		if picture, is := content.(*mcp.ImageContent); is {
			count++
			if size, _, err := image.DecodeConfig(bytes.NewReader(picture.Data)); err != nil || max(size.Width, size.Height) > 8000 {
				t.Errorf("an image is %v: %v", size, err)
			}
		}
	}
	return count
}

func TestMCPResultsFitWhatHostsTake(t *testing.T) {
	r := newRig(t)
	h := overHTTP(t, r)
	noise, tall, escaped := inBase64(pictureOf(1000, 1000, true)), inBase64(pictureOf(40, 9283, false)), strings.Repeat("\x01", 1<<16)
	charts := func(data string, count int) []cellar.Display {
		return slices.Repeat([]cellar.Display{{"image/png": data}}, count)
	}
	for code, c := range map[string]struct {
		result cellar.Result
		images int
		says   string
	}{
		"heavy": {cellar.Result{Displays: charts(noise, 4)}, 4, "Image 4 was scaled"},
		"tall":  {cellar.Result{Displays: charts(tall, 1)}, 1, "from 40x9283"},
		"many":  {cellar.Result{Displays: charts(inBase64(png), 20)}, 16, "last 4 of 20 images"},
		"svg":   {cellar.Result{Displays: []cellar.Display{{"image/svg+xml": "<svg/>"}}}, 0, "neither you nor the user"},
		"all": {cellar.Result{
			Stdout: escaped, Stderr: escaped, Text: escaped, Hint: escaped, Displays: charts(noise, 1),
			Files: slices.Repeat([]cellar.File{{Path: escaped[:4000]}}, 100),
		}, 1, "image/png"},
	} {
		r.fake.On(code, c.result)
		if got := imagesOf(t, h.says("run_python", fmt.Sprintf(`{"code":%q}`, code), false, c.says)); got != c.images {
			t.Errorf("%s: got %d images, want %d", code, got, c.images)
		}
	}
	for _, data := range []string{tall, noise} {
		h.says("write_file", `{"path":"a.png","base64":true,"content":"`+data+`"}`, false, "Wrote")
		if imagesOf(t, h.call("read_file", `{"path":"a.png"}`)) != 1 {
			t.Error("read_file gave no image")
		}
	}
	h.says("read_file", `{"path":"a.png","base64":true}`, true, "offset 0")
	var whole []byte
	for range 2 {
		part := h.call("read_file", fmt.Sprintf(`{"path":"a.png","base64":true,"offset":%d}`, len(whole)))
		imagesOf(t, part)
		whole = append(whole, part.Content[0].(*mcp.EmbeddedResource).Resource.Blob...)
	}
	if inBase64(string(whole)) != noise {
		t.Error("the parts are not the file")
	}
	h.says("write_file", `{"path":"a.pdf","base64":true,"content":"`+inBase64("%PDF-1.4\n%\xe2\xe3\xcf\xd3")+`"}`, false, "Wrote")
	h.says("read_file", `{"path":"a.pdf"}`, true, "base64")
}

func TestChartsAndMarkdownReachAModelThatReadsOnlyStructuredContent(t *testing.T) {
	r := newRig(t)
	r.fake.On("", cellar.Result{Stdout: "\x1b[31mred\x1b[0m\n", Files: []cellar.File{{Path: ".git/HEAD"}}, Displays: []cellar.Display{
		{"image/png": inBase64(png)}, {"text/markdown": "**42**", "text/plain": "<Markdown object>"},
	}})
	for _, revision := range []string{withSessions, sessionless} {
		h := hostAt(t, r, "unknown", revision)
		got := fieldsOf(h.call("run_python", `{"code":"1"}`))
		if got["stdout"] != "red\n" || got["files"] != nil || !strings.Contains(got["output"].(string), "**42**") || !strings.Contains(got["note"].(string), "show_images") {
			t.Errorf("got %v", got)
		}
		if shown := h.call("show_images", fmt.Sprintf(`{"sandbox":%q}`, got["sandbox"])); shown.StructuredContent != nil || imagesOf(t, shown) != 1 {
			t.Errorf("got %v", shown)
		}

		known := hostAt(t, r, "claude-code", revision)
		known.says("show_images", "{}", true, "no images")
		list, err := known.ListTools(t.Context(), nil)
		must(t, err)
		result := known.says("run_python", `{"code":"1"}`, false, "**42**")
		if result.StructuredContent != nil || imagesOf(t, result) != 1 || slices.ContainsFunc(list.Tools, func(tool *mcp.Tool) bool { return tool.OutputSchema != nil }) {
			t.Errorf("%s: a host that would drop the chart is sent or promised structured content", revision)
		}
	}
}
