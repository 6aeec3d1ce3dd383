package agent

import (
	"context"
	"fmt"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/text/bytesize"
	"github.com/cellar/cellar/internal/text/mimetype"
)

// maxInlineFiles keeps a request, in base64, within the provider's 20 MB.
const maxInlineFiles = 14 << 20

const builtinInstruction = "You can run Python with your code execution tool. Work out facts and figures by running code, not by guessing."

func (r *run) builtinTurn(ctx context.Context) error {
	request := r.request(builtinInstruction)
	request.RunCode = true
	saved := map[*File]Artifact{}
	reply, err := r.generate(ctx, request, func(part Part) {
		switch {
		case part.Code != nil:
			r.emit(Event{Kind: EventCode, Code: part.Code})
		case part.Result != nil:
			r.emitOutput(part.Result)
			r.emit(Event{Kind: EventResult, Result: part.Result})
		case part.Image != nil:
			name := nextChartName(ctx, r.Artifacts, r.conversation.Key, new(0), part.Image.MIMEType)
			made := cellar.File{Path: name, Size: int64(len(part.Image.Content)), Content: part.Image.Content}
			for _, artifact := range r.saveArtifacts(ctx, &cellar.Result{Files: []cellar.File{made}}) {
				saved[part.Image] = artifact
			}
		default:
			r.emitText(part.Text)
		}
	})
	if err != nil {
		return err
	}
	reply.Message.dropCalls()
	r.conclude(reply)
	if reply.Message.isEmpty() {
		return nil
	}
	// The history shares these parts. A signed image has to go back as it came.
	for i, part := range reply.Message.Parts {
		if artifact, ok := saved[part.Image]; ok && part.Native == nil && !r.ShowImages {
			reply.Message.Parts[i] = Part{Text: "\n[Saved for the user: " + artifact.reference() + "]\n"}
		}
	}
	return nil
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
		if file.MIMEType == "" {
			file.MIMEType = mimetype.ByName(file.Name)
		}
		if file.Content, err = record.read(); err != nil {
			return nil, err
		}
		parts = append(parts, Part{Text: "Attached file: " + nameAndSize(file.Name, record.Size)}, Part{File: &file})
	}
	return parts, nil
}
