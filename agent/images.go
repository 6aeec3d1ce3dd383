package agent

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cellar/cellar/internal/picture"
	"github.com/cellar/cellar/internal/text/bytesize"
)

// These stay within the limits of every provider.
const (
	maxImageSize       = 3 << 20
	maxImageSide       = 4096
	maxImagesInResult  = 4
	maxImagesInHistory = 20
	maxHistoryImages   = 12 << 20
)

// maxSourceImage bounds an image that is read in order to be scaled down.
const maxSourceImage = 32 << 20

// imagesToShow returns parts for the first few images among a result's artifacts.
func (r *run) imagesToShow(ctx context.Context, saved []Artifact) (images []Part) {
	if !r.ShowImages {
		return nil
	}
	for _, artifact := range saved {
		if !strings.HasPrefix(artifact.MIMEType, "image/") || artifact.Size > maxSourceImage || len(images) == maxImagesInResult {
			continue
		}
		if content, err := r.Artifacts.Open(ctx, r.conversation.Key, artifact.Name, artifact.Version); err == nil {
			data, _ := io.ReadAll(io.LimitReader(content, maxSourceImage))
			_ = content.Close()
			images = append(images, imagePart(artifact.Name, data)...)
		}
	}
	return images
}

// imagePart returns a part for data if it is a sound image, scaled down if need be. One that
// a provider refuses would stay in the history, and fail every later turn.
func imagePart(name string, data []byte) []Part {
	fitted, ok := picture.Fit(data, picture.Limits{Side: maxImageSide, Bytes: maxImageSize, PNGOrJPEG: true})
	if !ok {
		return nil
	}
	return []Part{{Image: &File{Name: name, MIMEType: fitted.MIMEType, Content: fitted.Data}}}
}

// loadImages returns a user's message with each image inline and checked.
func loadImages(message []Part) ([]Part, error) {
	message = slices.Clone(message)
	for i, part := range message {
		if part.Image == nil {
			continue
		}
		content, err := part.Image.open()
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(io.LimitReader(content, maxSourceImage))
		_ = content.Close()
		sound := imagePart(part.Image.Name, data)
		if err != nil || sound == nil {
			return nil, cmp.Or(err, fmt.Errorf("cannot show the image %q: give a PNG, JPEG, GIF or WebP image of at most %s and 32 million pixels",
				cmp.Or(part.Image.Name, part.Image.Path), bytesize.Format(maxSourceImage)))
		}
		message[i] = sound[0]
	}
	return message, nil
}

// forgetOldImages leaves only the latest images once there are too many. It
// drops many at once, since each change to the history costs the provider's cache.
func (c *Conversation) forgetOldImages() {
	var images []*Part
	size := 0
	for _, message := range c.History {
		for i, part := range message.Parts {
			if part.Image != nil && part.Native == nil {
				images = append(images, &message.Parts[i])
				size += len(part.Image.Content)
			}
		}
	}
	if len(images) <= maxImagesInHistory && size <= maxHistoryImages {
		return
	}
	for _, part := range images[:max(0, len(images)-maxImagesInResult)] {
		*part = Part{Text: "[An image is no longer shown here" + labelled(": ", part.Image.Name) + ".]"}
	}
}
