// Package picture makes a guest's image fit what a model's provider or an MCP host accepts.
package picture

import (
	"bytes"
	"errors"
	"image"
	_ "image/gif" // one of the four forms that providers take
	"image/jpeg"
	"image/png"
	"math"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // likewise
)

const (
	// maxPixels bounds the memory for decoding, at up to 8 bytes each.
	maxPixels = 32 << 20
	// maxChartPixels is for the plain PNG that charts come in, which takes 4 bytes each.
	maxChartPixels = 100_000_000
	// minSide is the longer side below which a chart says nothing.
	minSide = 200
)

// decoding keeps many calls at once from multiplying that memory.
var decoding = make(chan struct{}, 2)

// Limits is what an image must stay within.
type Limits struct {
	Side, Bytes int
	// PNGOrJPEG converts a GIF or WebP image even if it fits.
	PNGOrJPEG bool
}

// Image is an image that fits.
type Image struct {
	Data     []byte
	MIMEType string
	// Size is its width and height, and Original what those were.
	Size, Original image.Point
}

// Is reports whether data begins as a PNG, JPEG, GIF or WebP image does.
func Is(data []byte) bool {
	_, _, err := image.DecodeConfig(bytes.NewReader(data))
	return !errors.Is(err, image.ErrFormat)
}

// Fit returns data as it is if that fits, and otherwise compressed or scaled down.
// It reports false for an image that is damaged, which would make a provider refuse
// the whole conversation, and for one that has too many pixels or cannot be made to fit.
func Fit(data []byte, limits Limits) (Image, bool) {
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || min(config.Width, config.Height) < 1 || config.Width > mostPixels(format, data)/config.Height {
		return Image{}, false
	}
	decoding <- struct{}{}
	defer func() { <-decoding }()
	source, _, err := image.Decode(bytes.NewReader(data))
	if err != nil || source.Bounds().Empty() {
		return Image{}, false
	}
	size := image.Pt(config.Width, config.Height)
	longer := max(size.X, size.Y)
	if longer <= limits.Side && len(data) <= limits.Bytes && (format == "png" || format == "jpeg" || !limits.PNGOrJPEG) {
		return Image{data, "image/" + format, size, size}, true
	}
	// Lines and text stay sharp in a PNG, which is worth trying unless it is far too large.
	tryPNG := format != "jpeg" && len(data) <= 4*limits.Bytes
	side := min(longer, limits.Side)
	if size.X*size.Y > maxPixels { // its copy must not take as much memory again
		side = min(side, longer/2)
	}
	for ; side >= min(longer, minSide); tryPNG = false {
		source = shrink(source, image.Pt(max(1, size.X*side/longer), max(1, size.Y*side/longer)))
		var encoded bytes.Buffer
		if tryPNG && png.Encode(&encoded, source) == nil && encoded.Len() <= limits.Bytes {
			return Image{encoded.Bytes(), "image/png", source.Bounds().Size(), size}, true
		}
		encoded.Reset()
		if jpeg.Encode(&encoded, source, &jpeg.Options{Quality: 80}) == nil && encoded.Len() <= limits.Bytes {
			return Image{encoded.Bytes(), "image/jpeg", source.Bounds().Size(), size}, true
		}
		side = int(float64(side) * 0.95 * math.Sqrt(float64(max(limits.Bytes, 0))/float64(max(encoded.Len(), limits.Bytes, 1))))
	}
	return Image{}, false
}

func mostPixels(format string, data []byte) int {
	const bitDepth, interlacing = 24, 28 // in a PNG's header
	if format == "png" && data[bitDepth] <= 8 && data[interlacing] == 0 {
		return maxChartPixels
	}
	return maxPixels
}

// shrink scales onto white, as JPEG has no transparency. It at most halves in one
// step, because a larger one would skip pixels and lose thin lines.
func shrink(source image.Image, size image.Point) image.Image {
	for {
		now := source.Bounds().Size()
		next := image.NewRGBA(image.Rect(0, 0, max(size.X, now.X/2), max(size.Y, now.Y/2)))
		draw.Draw(next, next.Rect, image.White, image.Point{}, draw.Src)
		draw.ApproxBiLinear.Scale(next, next.Rect, source, source.Bounds(), draw.Over, nil)
		if source = next; next.Rect.Size() == size {
			return source
		}
	}
}
