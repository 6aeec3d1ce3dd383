package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/python/profile"
	"github.com/cellar/cellar/internal/text/bytesize"
)

const (
	maxAttachments = 100
	maxProfileText = 8 << 10
	maxJobFiles    = 64 << 20 // sent with each stateless run
)

// stage moves a message's files to the workspace, and returns it with references in their place.
func (r *run) stage(ctx context.Context, message []Part) ([]Part, error) {
	var parts []Part
	staged := map[string]string{} // hashes by name
	for _, part := range message {
		if part.File == nil {
			parts = append(parts, part)
			continue
		}
		file, err := part.File.record()
		if err != nil {
			return nil, err
		}
		file.Name = freeName(file, staged)
		staged[file.Name] = file.SHA256
		reference, err := r.stageFile(ctx, file)
		if err != nil {
			return nil, fmt.Errorf("cannot attach %s: %w", quoteName(file.Name), err)
		}
		if r.Protocol == ProtocolFences {
			reference = r.Fences.escape(reference)
		}
		parts = append(parts, Part{Text: reference})
		if r.ShowImages && file.Size <= maxImageSize {
			data, _ := file.read()
			parts = append(parts, imagePart(file.Name, data)...)
		}
	}
	return parts, nil
}

func (r *run) stageFile(ctx context.Context, file FileRecord) (reference string, err error) {
	c := r.conversation
	reference = "Attached file, in the working directory: " + nameAndSize(file.Name, file.Size)
	i := slices.IndexFunc(c.Files, func(known FileRecord) bool { return known.Name == file.Name })
	known := i >= 0 && c.Files[i].SHA256 == file.SHA256
	size := int64(-1)
	if known && r.sandbox != nil {
		size = r.sizeInWorkspace(ctx, file.Name)
	}
	switch {
	case i < 0 && len(c.Files) >= maxAttachments:
		return "", fmt.Errorf("a conversation takes at most %d files: put them in an archive, or mount their folder", maxAttachments)
	case !r.Manager.Capabilities().Has(cellar.FeatureFiles):
		return "", fmt.Errorf("the %s back end takes no files: use another", r.Manager.Capabilities().Name)
	case r.Stateless && !known && file.Size+totalSize(c.Files) > maxJobFiles:
		return "", fmt.Errorf("stateless runs take at most %s of files: use a sandbox that keeps state", bytesize.Format(maxJobFiles))
	case r.sandbox != nil && size < 0:
		if err := r.upload(ctx, file); err != nil {
			return "", err
		}
	}
	if i < 0 {
		c.Files = append(c.Files, file)
	} else {
		c.Files[i] = file
	}
	if size >= 0 && size != file.Size {
		r.notify("%s was attached before, and code has changed it since: attach it under another name to start afresh", quoteName(file.Name))
		return reference + ". It was attached before, and your changes to it are kept.", nil
	}
	if r.NoProfile || r.sandbox == nil || !profile.Supported(file.Name) || known && c.hasText(reference) {
		return reference, nil
	}
	described, err := profile.Describe(ctx, r.sandbox, file.Name)
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, cellar.ErrUnsupported) {
			r.notify("the model gets no profile of the file: %v", err)
		}
		return reference, nil
	}
	return reference + "\n" + clipped(described.Text(), maxProfileText), nil
}

func totalSize(files []FileRecord) (total int64) {
	for _, file := range files {
		total += file.Size
	}
	return total
}

func (r *run) upload(ctx context.Context, file FileRecord) error {
	content, err := file.source.open()
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	return r.sandbox.WriteFile(ctx, file.Name, content)
}

// jobFiles returns the attached files for a throw-away sandbox.
func (r *run) jobFiles() ([]cellar.File, error) {
	var files []cellar.File
	for _, file := range r.conversation.Files {
		content, err := file.read()
		if err != nil {
			return nil, err
		}
		files = append(files, cellar.File{Path: file.Name, Content: content})
	}
	return files, nil
}
