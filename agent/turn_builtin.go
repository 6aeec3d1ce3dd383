package agent

import (
	"context"

	"github.com/cellar/cellar"
)

const builtinInstruction = "You can run Python with your code execution tool. Work out facts and figures by running code, not by guessing."

func (r *run) builtinTurn(ctx context.Context) error {
	r.conversation.mendFiles()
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
