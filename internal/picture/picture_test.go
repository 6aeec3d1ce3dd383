package picture

import (
	"bytes"
	"image"
	"image/gif"
	"image/png"
	"math/rand/v2"
	"testing"
)

func encoded(t *testing.T, source image.Image) []byte {
	var data bytes.Buffer
	if err := png.Encode(&data, source); err != nil {
		t.Fatal(err)
	}
	return data.Bytes()
}

func TestAChartMayHaveMorePixelsThanOtherImages(t *testing.T) {
	for want, source := range map[int]image.Image{maxChartPixels: image.NewNRGBA(image.Rect(0, 0, 1, 1)), maxPixels: image.NewNRGBA64(image.Rect(0, 0, 1, 1))} {
		if got := mostPixels("png", encoded(t, source)); got != want {
			t.Errorf("a %T may have %d pixels, want %d", source, got, want)
		}
	}
}

func TestFit(t *testing.T) {
	noise := image.NewGray(image.Rect(0, 0, 600, 600))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	small, tall := encoded(t, image.NewGray(image.Rect(0, 0, 8, 8))), encoded(t, image.NewNRGBA(image.Rect(0, 0, 50, 9000)))
	var animation bytes.Buffer
	if err := gif.Encode(&animation, image.NewGray(image.Rect(0, 0, 8, 8)), nil); err != nil {
		t.Fatal(err)
	}
	wide := Limits{Side: 2000, Bytes: 1 << 20}
	for name, c := range map[string]struct {
		data   []byte
		limits Limits
		want   string
	}{
		"small":           {small, wide, "image/png"},
		"tall":            {tall, wide, "image/png"},
		"heavy":           {encoded(t, noise), Limits{Side: 2000, Bytes: 60_000}, "image/jpeg"},
		"GIF":             {animation.Bytes(), wide, "image/gif"},
		"converted GIF":   {animation.Bytes(), Limits{Side: 2000, Bytes: 1 << 20, PNGOrJPEG: true}, "image/png"},
		"no room":         {small, Limits{Side: 2000}, ""},
		"cut short":       {tall[:len(tall)/2], wide, ""},
		"too many pixels": {[]byte("GIF89a\xff\xff\xff\xff\x00\x00\x00"), wide, ""},
		"text":            {[]byte("text"), wide, ""},
	} {
		got, ok := Fit(c.data, c.limits)
		if got.MIMEType != c.want || ok != (c.want != "") {
			t.Errorf("%s: got %q, want %q", name, got.MIMEType, c.want)
		}
		if !ok {
			continue
		}
		decoded, format, err := image.Decode(bytes.NewReader(got.Data))
		if err != nil || "image/"+format != c.want || decoded.Bounds().Size() != got.Size || max(got.Size.X, got.Size.Y) > c.limits.Side || len(got.Data) > c.limits.Bytes {
			t.Fatalf("%s became a %s of %v in %d bytes: %v", name, format, got.Size, len(got.Data), err)
		}
		if red, _, _, _ := decoded.At(0, 0).RGBA(); name == "tall" && (red != 0xffff || got.Size != image.Pt(11, 2000)) {
			t.Errorf("a transparent image became %v at %v", decoded.At(0, 0), got.Size)
		}
	}
	if got, _ := Fit(small, wide); !bytes.Equal(got.Data, small) {
		t.Error("an image that fits was changed")
	}
}
