package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/bytesize"
)

const (
	maxArtifactsInResult = 100
	maxArtifactBytes     = 4 << 30 // in one run
	saveTimeout          = 5 * time.Minute
)

// figureTypes lists the forms of a display that become artifacts, best first.
var figureTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml", "application/pdf"}

// saveArtifacts stores a result's images and files. It returns them, and the images that the model should see.
func (r *run) saveArtifacts(ctx context.Context, result *cellar.Result) (saved []Artifact, images []Part) {
	// What interrupted code made is wanted too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	show := func(name string, data []byte) {
		if r.ShowImages && len(images) < maxImagesInResult {
			images = append(images, imagePart(name, data)...)
		}
	}
	figures := figuresOf(result)
	files := slices.DeleteFunc(slices.Clone(result.Files), func(file cellar.File) bool { return isHidden(file.Path) })
	if extra := len(figures) + len(files) - maxArtifactsInResult; extra > 0 {
		r.notify("%d images and files were not saved: one result saves at most %d", extra, maxArtifactsInResult)
		figures = figures[:min(len(figures), maxArtifactsInResult)]
		files = files[:maxArtifactsInResult-len(figures)]
	}
	for _, figure := range figures {
		if artifact, ok := r.saveFigure(ctx, figure); ok {
			saved = append(saved, artifact)
			show(artifact.Name, figure.Data)
		}
	}
	for _, file := range files {
		var head bytes.Buffer
		artifact, ok := r.save(ctx, file.Path, file.Size, func() (io.ReadCloser, error) {
			content, err := r.openResultFile(ctx, file)
			if err == nil && r.ShowImages && file.Size <= maxImageSize && strings.HasPrefix(file.MIMEType, "image/") {
				content = teeCloser{io.TeeReader(content, &head), content}
			}
			return content, err
		})
		if ok {
			saved = append(saved, artifact)
		}
		if len(figures) == 0 { // otherwise the file is most likely one of them again
			show(file.Path, head.Bytes())
		}
	}
	return saved, images
}

type teeCloser struct {
	io.Reader
	io.Closer
}

func figuresOf(result *cellar.Result) (figures []File) {
	for _, display := range result.Displays {
		for _, mimeType := range figureTypes {
			data := display.Bytes(mimeType)
			if mimeType == "image/svg+xml" {
				data = []byte(display.Text(mimeType))
			}
			if len(data) > 0 {
				figures = append(figures, File{MIMEType: mimeType, Data: data})
				break
			}
		}
	}
	return figures
}

func (r *run) openResultFile(ctx context.Context, file cellar.File) (io.ReadCloser, error) {
	switch {
	case file.Content != nil:
		return io.NopCloser(bytes.NewReader(file.Content)), nil
	case r.sandbox == nil:
		return nil, errors.New("it is over the limit on the contents of one result")
	}
	return r.sandbox.ReadFile(ctx, file.Path)
}

func (r *run) saveFigure(ctx context.Context, figure File) (Artifact, bool) {
	r.conversation.Figures++
	name := fmt.Sprintf("figure-%d%s", r.conversation.Figures, extensionFor(figure.MIMEType))
	return r.save(ctx, name, int64(len(figure.Data)), figure.open)
}

// save stores one artifact. A failure is told to the user and does not end the run: the code has run.
func (r *run) save(ctx context.Context, name string, size int64, open func() (io.ReadCloser, error)) (Artifact, bool) {
	if size > maxArtifactBytes-r.savedBytes {
		r.notify("%s was not saved: one run saves at most %s", quoteName(name), bytesize.Format(maxArtifactBytes))
		return Artifact{}, false
	}
	var artifact Artifact
	content, err := open()
	if err == nil {
		artifact, err = r.Artifacts.Save(ctx, r.conversation.Key, name, io.LimitReader(content, size))
		_ = content.Close()
	}
	if err != nil {
		r.notify("%s was not saved: %v", quoteName(name), err)
		return Artifact{}, false
	}
	r.savedBytes += size
	r.answer.Artifacts = append(r.answer.Artifacts, artifact)
	r.emit(Event{Kind: EventArtifact, Artifact: &artifact})
	return artifact, true
}
