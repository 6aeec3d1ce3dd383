package agent

import (
	"context"
	"slices"

	"github.com/cellar/cellar"
)

// maxRecorded bounds the packages, and the files, in a SandboxRecord.
const maxRecorded = 1000

// prepare readies the sandbox and adds the user's message. If it fails, the message is not added.
func (r *run) prepare(ctx context.Context, message []Part) (err error) {
	c := r.conversation
	if message, err = loadImages(message); err != nil {
		return err
	}
	if r.Protocol == ProtocolBuiltin {
		parts, err := r.inline(message)
		r.ask(parts)
		return err
	}
	switch {
	case !r.Stateless:
		r.sandbox, err = r.openSandbox(ctx)
	case r.Manager.Capabilities().Has(cellar.FeatureState) && (c.Sandbox.ID == "" || hasFiles(message)):
		// A sandbox for looking at the files and the packages, and nothing else.
		if r.sandbox, _, err = r.Manager.Open(ctx, "", cellar.Spec{}); err == nil {
			defer func() {
				_ = r.sandbox.Close()
				r.sandbox = nil
			}()
		}
	}
	if err != nil {
		return err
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
		r.restored = r.restoreFiles(ctx)
	}
	// The description changes no more than it must: providers cache it, and some sign it.
	if r.sandbox != nil && (c.Sandbox.ID != r.sandbox.ID() || hasFiles(message)) {
		if err := r.meetSandbox(ctx); err != nil {
			return err
		}
	}
	r.ask(parts)
	return nil
}

// ask adds the user's message, after word of any loss.
func (r *run) ask(message []Part) {
	c := r.conversation
	if c.awaitsModel() && !(Message{Parts: message}).isEmpty() {
		r.unanswered = len(c.History[len(c.History)-1].Parts)
	}
	if note := sentences(r.loss, r.restored); note != "" {
		c.tell(Part{Text: "[" + note + "]"})
		r.told = true
	}
	c.tell(message...)
}

func hasFiles(parts []Part) bool {
	return slices.ContainsFunc(parts, func(part Part) bool { return part.File != nil })
}

func (r *run) facts() Facts {
	facts, record := ManagerFacts(r.Manager), r.conversation.Sandbox
	facts.SavesArtifacts = true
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

// meetSandbox records what is in the sandbox, and notes the loss if it replaces one that the model has used.
func (r *run) meetSandbox(ctx context.Context) error {
	attached := slices.Clone(r.conversation.Files)
	if r.told = false; !r.Stateless {
		if r.loss = r.sandbox.Replaces(r.conversation.Sandbox.ID); r.loss != "" {
			r.restored = r.restoreFiles(ctx)
		}
	}
	facts := SandboxFacts(ctx, r.Manager, r.sandbox)
	if err := ctx.Err(); err != nil { // what could not be looked at is not gone
		r.conversation.Files = attached
		return err
	}
	packages, files := facts.Runtime.Packages, facts.Files
	r.conversation.Sandbox = SandboxRecord{
		ID: r.sandbox.ID(), Python: facts.Runtime.Python,
		Packages: packages[:min(len(packages), maxRecorded)], Files: files[:min(len(files), maxRecorded)],
	}
	return nil
}

// restoreFiles puts back the attached files that it can, forgets the others, and says which is which.
func (r *run) restoreFiles(ctx context.Context) string {
	var present, gone []string
	r.conversation.Files = slices.DeleteFunc(r.conversation.Files, func(file FileRecord) bool {
		kept := !r.Stateless && r.sizeInWorkspace(ctx, file.Name) >= 0
		if !kept && file.isAtHand() {
			kept = r.Stateless || r.upload(ctx, file) == nil
		}
		if !kept {
			gone = append(gone, quoteName(file.Name))
		} else if !r.Stateless {
			present = append(present, quoteName(file.Name))
		}
		return !kept
	})
	return sentences(sentenceAbout("These attached files are in place again: ", present),
		sentenceAbout("These attached files are gone, so ask the user for them if you need them: ", gone))
}

// sentenceAbout ends with the full stop by which [isNote] knows a note.
func sentenceAbout(start string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return start + list(names, 0) + "."
}

// sizeInWorkspace returns -1 if there is no such file.
func (r *run) sizeInWorkspace(ctx context.Context, name string) int64 {
	entries, err := r.sandbox.ListFiles(ctx, name, 1)
	if err != nil || len(entries) != 1 || entries[0].Path != name || entries[0].Type != cellar.TypeFile {
		return -1
	}
	return entries[0].Size
}
