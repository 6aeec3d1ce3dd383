package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/bytesize"
	"github.com/cellar/cellar/internal/profile"
)

const (
	maxAttachments = 100
	maxProfileText = 8 << 10
	maxJobFiles    = 64 << 20 // sent with each stateless run
	maxRecorded    = 1000     // packages, and files, in a SandboxRecord
)

// prepare readies the sandbox and adds the user's message. If it fails, the message is not added.
func (r *run) prepare(ctx context.Context, message []Part) error {
	if r.Protocol == ProtocolBuiltin {
		parts, err := r.inline(message)
		r.conversation.tell(parts...)
		return err
	}
	c := r.conversation
	describe := c.Sandbox.ID == ""
	if !r.Stateless {
		replaced, err := r.connect(ctx)
		if err != nil {
			return err
		}
		describe = describe || replaced
	} else if r.Manager.Capabilities().Has(cellar.FeatureState) && (describe || hasFiles(message)) {
		// A sandbox for looking at the files and the packages, and nothing else.
		scratch, _, err := r.Manager.Open(ctx, "", cellar.Spec{})
		if err != nil {
			return err
		}
		r.sandbox, c.Sandbox.ID = scratch, scratch.ID()
		defer func() {
			_ = scratch.Close()
			r.sandbox = nil
		}()
	}

	for i, earlier := range c.History { // one that the caller wrote may hold files
		parts, err := r.stage(ctx, earlier.Parts)
		if err != nil {
			return err
		}
		c.History[i].Parts = parts
	}
	parts, err := r.stage(ctx, message)
	if err != nil {
		return err
	}
	if r.Stateless {
		r.loss = r.restoreFiles(ctx)
	}
	if r.loss != "" {
		c.tell(Part{Text: "[" + r.loss + "]"})
	}
	c.tell(parts...)
	// The description changes no more than it must: providers cache it, and some sign it.
	if r.sandbox != nil && (describe || hasFiles(message)) {
		facts := SandboxFacts(ctx, r.Manager, r.sandbox)
		c.Sandbox.Python = facts.Runtime.Python
		c.Sandbox.Packages = facts.Runtime.Packages[:min(len(facts.Runtime.Packages), maxRecorded)]
		c.Sandbox.Files = facts.Files[:min(len(facts.Files), maxRecorded)]
	}
	return nil
}

func hasFiles(parts []Part) bool {
	return slices.ContainsFunc(parts, func(part Part) bool { return part.File != nil })
}

func (r *run) facts() Facts {
	facts, record := ManagerFacts(r.Manager), r.conversation.Sandbox
	facts.Runtime, facts.Files = cellar.Runtime{Python: record.Python, Packages: record.Packages}, record.Files
	if !r.Stateless {
		facts.Spec = r.sandbox.Spec()
		return facts
	}
	facts.Capabilities.Features = slices.DeleteFunc(facts.Capabilities.Features, func(feature cellar.Feature) bool { return feature == cellar.FeatureState })
	facts.Files = nil
	for _, file := range r.conversation.Files {
		facts.Files = append(facts.Files, cellar.FileInfo{Path: file.Name, Type: cellar.TypeFile, Size: file.Size})
	}
	return facts
}

// connect gets the conversation's sandbox, and reports whether it replaces one that the model has used.
func (r *run) connect(ctx context.Context) (replaced bool, err error) {
	sandbox, err := r.Manager.Sandbox(ctx, r.conversation.Key)
	if err != nil {
		return false, err
	}
	record := &r.conversation.Sandbox
	replaced = record.ID != "" && record.ID != sandbox.ID()
	r.sandbox, record.ID = sandbox, sandbox.ID()
	if replaced {
		r.loss = sentences("The sandbox was replaced by a new one: earlier variables and imports are lost, and files that code wrote may be too.", r.restoreFiles(ctx))
	}
	return replaced, nil
}

// restoreFiles puts back the attached files that it can, forgets the others, and says which is which.
func (r *run) restoreFiles(ctx context.Context) string {
	var present, gone []string
	r.conversation.Files = slices.DeleteFunc(r.conversation.Files, func(file FileRecord) bool {
		kept := file.source != nil
		if !r.Stateless {
			kept = r.sizeInWorkspace(ctx, file.Name) >= 0 || kept && r.upload(ctx, file) == nil
		}
		if !kept {
			gone = append(gone, quoteName(file.Name))
		} else if !r.Stateless {
			present = append(present, quoteName(file.Name))
		}
		return !kept
	})
	return sentences(labelled("These attached files are in place again: ", list(present, 0)),
		labelled("These attached files are gone, so ask the user for them if you need them: ", list(gone, 0)))
}

// sizeInWorkspace returns -1 if there is no such file.
func (r *run) sizeInWorkspace(ctx context.Context, name string) int64 {
	entries, err := r.sandbox.ListFiles(ctx, name, 1)
	if err != nil || len(entries) != 1 || entries[0].Path != name || entries[0].Type != cellar.TypeFile {
		return -1
	}
	return entries[0].Size
}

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
	switch {
	case i < 0 && len(c.Files) >= maxAttachments:
		return "", fmt.Errorf("a conversation takes at most %d files: put them in an archive, or mount their folder", maxAttachments)
	case !r.Manager.Capabilities().Has(cellar.FeatureFiles):
		return "", fmt.Errorf("the %s back end takes no files: use another", r.Manager.Capabilities().Name)
	case r.Stateless && !known && file.Size+totalSize(c.Files) > maxJobFiles:
		return "", fmt.Errorf("stateless runs take at most %s of files: use a sandbox that keeps state", bytesize.Format(maxJobFiles))
	case r.sandbox != nil && (!known || r.sizeInWorkspace(ctx, file.Name) != file.Size):
		if err := r.upload(ctx, file); err != nil {
			return "", err
		}
	}
	if i < 0 {
		c.Files = append(c.Files, file)
	} else {
		c.Files[i] = file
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
