package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	maxArtifactsInResult = 100
	maxCharts            = 10_000 // in one conversation; later ones are versions of the last
	saveTimeout          = 5 * time.Minute
)

// chartTypes lists the forms of a display that become artifacts, best first.
var chartTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml", "application/pdf"}

// SaveArtifacts stores a result's images, as chart-1.png and so on, and its
// files, which it reads from the sandbox unless the result has their contents.
// Hidden files and installed packages are passed over.
// It saves at most 100 artifacts and the sandbox's
// disk limit, and returns those that it saved, with an error for the others.
func SaveArtifacts(ctx context.Context, store ArtifactStore, key string, sandbox *cellar.Sandbox, result *cellar.Result) ([]Artifact, error) {
	// What interrupted code made is wanted too.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	var saved []Artifact
	var failures []error
	note := func(name string, artifact Artifact, err error) {
		if err != nil {
			failures = append(failures, fmt.Errorf("%s was not saved: %w", quoteName(name), err))
		} else {
			saved = append(saved, artifact)
		}
	}

	charts := chartsOf(result)
	files, dropped := OwnFiles(result)
	files = slices.DeleteFunc(files, func(file cellar.File) bool { return isHidden(file.Path) })
	if extra := len(charts) + len(files) - maxArtifactsInResult; extra > 0 {
		failures = append(failures, fmt.Errorf("%d images and files were not saved, as one result saves at most %d: put them in an archive",
			extra+dropped, maxArtifactsInResult))
		charts = charts[:min(len(charts), maxArtifactsInResult)]
		files = files[:maxArtifactsInResult-len(charts)]
	}
	// Sparse files and hard links cost the guest nothing, and the store their full size.
	room := cellar.DefaultLimits().Disk
	if sandbox != nil {
		room = sandbox.Spec().Limits.Disk
	}
	for _, file := range files {
		if file.Size > room {
			note(file.Path, Artifact{}, fmt.Errorf("it is larger than the %s left of the disk limit", bytesize.Format(room)))
			continue
		}
		room -= file.Size
		artifact, err := saveFile(ctx, store, key, sandbox, file)
		note(file.Path, artifact, err)
	}
	number := 0
	for _, chart := range charts {
		name := nextChartName(ctx, store, key, &number, chart.MIMEType)
		artifact, err := store.Save(ctx, key, name, bytes.NewReader(chart.Content))
		note(name, artifact, err)
	}
	return saved, errors.Join(failures...)
}

func saveFile(ctx context.Context, store ArtifactStore, key string, sandbox *cellar.Sandbox, file cellar.File) (Artifact, error) {
	if file.Content != nil {
		return store.Save(ctx, key, file.Path, bytes.NewReader(file.Content))
	}
	if sandbox == nil {
		return Artifact{}, errors.New("it is over the limit on the contents of one result")
	}
	content, err := sandbox.ReadFile(ctx, file.Path)
	if err != nil {
		return Artifact{}, err
	}
	defer func() { _ = content.Close() }()
	return store.Save(ctx, key, file.Path, io.LimitReader(content, file.Size))
}

func chartsOf(result *cellar.Result) (charts []File) {
	for _, display := range result.Displays {
		for _, mimeType := range chartTypes {
			data := display.Bytes(mimeType)
			if mimeType == "image/svg+xml" {
				data = []byte(display.Text(mimeType))
			}
			if len(data) > 0 {
				charts = append(charts, File{MIMEType: mimeType, Content: data})
				break
			}
		}
	}
	return charts
}

// nextChartName advances number to the first name that the store does not have.
func nextChartName(ctx context.Context, store ArtifactStore, key string, number *int, mimeType string) string {
	for {
		*number = min(*number+1, maxCharts)
		name := fmt.Sprintf("chart-%d%s", *number, extensionFor(mimeType))
		taken, err := store.Open(ctx, key, name, 0)
		if err == nil {
			_ = taken.Close()
		}
		if err != nil || *number == maxCharts {
			return name
		}
	}
}

// saveArtifacts tells the user of a failure, and goes on: the code has run.
func (r *run) saveArtifacts(ctx context.Context, result *cellar.Result) []Artifact {
	saved, err := SaveArtifacts(ctx, r.Artifacts, r.conversation.Key, r.sandbox, result)
	for _, artifact := range saved {
		r.emit(Event{Kind: EventArtifact, Artifact: &artifact})
	}
	if err != nil {
		r.notify("%s", clipped(err.Error(), maxHintText))
	}
	r.answer.Artifacts = append(r.answer.Artifacts, saved...)
	return saved
}
