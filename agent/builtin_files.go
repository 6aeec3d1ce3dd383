package agent

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/mimetype"
)

// maxInlineFiles keeps a request, in base64, within the provider's 20 MB.
const maxInlineFiles = 14 << 20

// builtinType returns the type under which Gemini's code execution takes a file. It takes
// images and text, and refuses the whole request for any other type, even JSON's.
func builtinType(file File) (string, error) {
	sniffed := http.DetectContentType(file.Content)
	switch {
	case len(file.Content) == 0:
		return "", errors.New("it is empty")
	case slices.Contains([]string{"image/png", "image/jpeg", "image/webp"}, sniffed):
		return sniffed, nil
	case sniffed == "application/pdf", bytes.IndexByte(file.Content, 0) >= 0 && !strings.Contains(sniffed, "utf-16"):
		return "", errors.New("the provider's code execution takes only text, such as CSV, and PNG, JPEG or WebP images")
	case strings.HasPrefix(file.MIMEType, "text/csv"), mimetype.ByName(file.Name) == "text/csv":
		return "text/csv", nil
	}
	return "text/plain", nil
}

// mendFiles lets a stored conversation go on that holds a file of a type that Gemini refuses.
func (c *Conversation) mendFiles() {
	for _, message := range c.History {
		for i, part := range message.Parts {
			if part.File == nil {
				continue
			}
			var err error
			if part.File.MIMEType, err = builtinType(*part.File); err != nil {
				message.Parts[i] = Part{Text: fmt.Sprintf("[%s is left out: %v.]", quoteName(part.File.Name), err)}
			}
		}
	}
}

// inline reads attached files into the message, for the provider's sandbox.
func (r *run) inline(message []Part) ([]Part, error) {
	room := int64(maxInlineFiles)
	for _, earlier := range r.conversation.History {
		for _, part := range earlier.Parts {
			if part.File != nil {
				room -= int64(len(part.File.Content))
			}
		}
	}
	var parts []Part
	for _, part := range message {
		if part.File == nil {
			parts = append(parts, part)
			continue
		}
		record, err := part.File.record()
		if err != nil {
			return nil, err
		}
		if room -= record.Size; room < 0 {
			return nil, fmt.Errorf("cannot attach %s: the builtin protocol sends at most %s of files; use the tools protocol", record.Name, bytesize.Format(maxInlineFiles))
		}
		file := File{Name: record.Name, MIMEType: part.File.MIMEType}
		if file.Content, err = record.read(); err != nil {
			return nil, err
		}
		if file.MIMEType, err = builtinType(file); err != nil {
			return nil, fmt.Errorf("cannot attach %s: %w; attach another file, or use the tools protocol", quoteName(file.Name), err)
		}
		parts = append(parts, Part{Text: "Attached file: " + nameAndSize(file.Name, record.Size)}, Part{File: &file})
	}
	return parts, nil
}
