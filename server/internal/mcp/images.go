package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/picture"
)

const (
	maxImages    = 16
	maxImageSide = 8000
	// maxKeptImages is how many of a tenant's results keep their images for show_images.
	maxKeptImages = 64
)

// found is an image in a result.
type found struct {
	display int
	size    int
	bytes   func() []byte
}

func imagesIn(displays []cellar.Display) (images []found) {
	for i, display := range displays {
		for _, mimeType := range []string{"image/png", "image/jpeg", "image/gif", "image/webp"} {
			if size := len(display.Text(mimeType)); size > 0 {
				images = append(images, found{i, size, func() []byte { return display.Bytes(mimeType) }})
				break
			}
		}
	}
	return images
}

// selection is the images that go into a reply.
type selection struct {
	content []mcp.Content
	shown   map[int]bool // by display
	notes   string       // on what was scaled or left out
}

// selectImages fits the first images into room bytes. The small ones go first, and leave what they do not need to the large.
func selectImages(all []found, room int) selection {
	first := all[:min(len(all), maxImages)]
	fitted := map[int]picture.Image{}
	for i, image := range slices.SortedFunc(slices.Values(first), func(a, b found) int { return cmp.Compare(a.size, b.size) }) {
		if fit, ok := picture.Fit(image.bytes(), picture.Limits{Side: maxImageSide, Bytes: room / (len(first) - i)}); ok {
			fitted[image.display], room = fit, room-len(fit.Data)
		}
	}
	s := selection{shown: map[int]bool{}}
	for i, image := range first {
		fit, ok := fitted[image.display]
		if !ok {
			s.notes += fmt.Sprintf("\n[Image %d is left out: it is damaged, or too large to scale. Keep it under 32 million pixels.]", i+1)
			continue
		} else if fit.Size != fit.Original {
			s.notes += fmt.Sprintf("\n[Image %d was %s.]", i+1, describeScaling(fit))
		}
		s.content, s.shown[image.display] = append(s.content, &mcp.ImageContent{Data: fit.Data, MIMEType: fit.MIMEType}), true
	}
	if len(all) > len(first) {
		s.notes += fmt.Sprintf("\n[The last %d of %d images are left out, as a result holds %d: show them in another call.]", len(all)-len(first), len(all), maxImages)
	}
	return s
}

func describeScaling(image picture.Image) string {
	return fmt.Sprintf("scaled down from %dx%d to %dx%d pixels to fit", image.Original.X, image.Original.Y, image.Size.X, image.Size.Y)
}

type keptImages struct {
	handle  string
	content []mcp.Content
}

func (t *tools) keepImages(c *conversation, content []mcp.Content) {
	if len(content) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.images = append(slices.DeleteFunc(t.images, func(kept keptImages) bool { return kept.handle == c.handle }), keptImages{c.handle, content})
	t.images = slices.Delete(t.images, 0, max(0, len(t.images)-maxKeptImages))
}

// showImagesTool has no structured content, so that every host passes its images on.
func (t *tools) showImagesTool(_ context.Context, v *visit, _ target) *mcp.CallToolResult {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, kept := range t.images {
		if kept.handle == v.conversation.handle {
			return &mcp.CallToolResult{Content: kept.content}
		}
	}
	return failure(errors.New("no images are kept for this sandbox: check the handle, or show them again with code"))
}
