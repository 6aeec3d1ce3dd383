package gemini

import (
	"encoding/json"
	"strings"

	"google.golang.org/genai"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

// replyBuilder joins a stream's chunks.
type replyBuilder struct {
	agent.Reply
	stream   func(agent.Part)
	finished bool

	// Text comes in pieces, and its signature with any of them, often an empty last one.
	text      strings.Builder
	signature []byte
}

func (b *replyBuilder) add(chunk *genai.GenerateContentResponse) {
	if usage := chunk.UsageMetadata; usage != nil {
		b.Usage = agent.Usage{
			InputTokens:  int64(usage.PromptTokenCount) + int64(usage.ToolUsePromptTokenCount),
			OutputTokens: int64(usage.CandidatesTokenCount) + int64(usage.ThoughtsTokenCount),
		}
	}
	if feedback := chunk.PromptFeedback; feedback != nil && feedback.BlockReason != "" {
		b.finished, b.Finish, b.Detail = true, agent.FinishBlocked, string(feedback.BlockReason)
	}
	if len(chunk.Candidates) == 0 || chunk.Candidates[0] == nil {
		return
	}
	candidate := chunk.Candidates[0]
	if candidate.Content != nil {
		for _, part := range candidate.Content.Parts {
			if part != nil {
				b.addPart(part)
			}
		}
	}
	switch candidate.FinishReason {
	case "", genai.FinishReasonUnspecified:
		return
	case genai.FinishReasonStop:
	case genai.FinishReasonMaxTokens, genai.FinishReasonContinuation:
		b.Finish = agent.FinishCutOff
	case genai.FinishReasonMalformedFunctionCall, genai.FinishReasonUnexpectedToolCall, genai.FinishReasonMalformedResponse:
		b.Finish = agent.FinishMalformed
	default:
		b.Finish = agent.FinishBlocked
	}
	if b.finished = true; b.Finish != agent.FinishComplete {
		b.Detail = string(candidate.FinishReason)
	}
}

func (b *replyBuilder) addPart(native *genai.Part) {
	var part agent.Part
	switch {
	case native.Thought: // neither shown nor searched for code
	case native.FunctionCall != nil:
		arguments, _ := json.Marshal(native.FunctionCall.Args)
		part.ToolCall = &agent.ToolCall{ID: native.FunctionCall.ID, Name: native.FunctionCall.Name, Arguments: string(arguments)}
	case native.ExecutableCode != nil:
		part.Code = &agent.Code{Source: native.ExecutableCode.Code}
	case native.CodeExecutionResult != nil:
		part.Result = outcome(native.CodeExecutionResult)
	case native.InlineData != nil:
		part.Image = &agent.File{MIMEType: native.InlineData.MIMEType, Content: native.InlineData.Data}
	default:
		b.addText(native)
		return
	}
	if part.Image != nil {
		part.Native = signed(native.ThoughtSignature)
	} else {
		part.Native, _ = json.Marshal(native)
	}
	b.endText()
	b.Message.Parts = append(b.Message.Parts, part)
	if part.ToolCall == nil && !native.Thought {
		b.stream(part)
	}
}

func (b *replyBuilder) addText(native *genai.Part) {
	if len(native.ThoughtSignature) > 0 {
		if b.signature != nil {
			b.endText()
		}
		b.signature = native.ThoughtSignature
	}
	if native.Text != "" {
		b.text.WriteString(native.Text)
		b.stream(agent.Part{Text: native.Text})
	}
}

func (b *replyBuilder) endText() {
	if b.text.Len() > 0 {
		b.Message.Parts = append(b.Message.Parts, agent.Part{Text: b.text.String(), Native: signed(b.signature)})
	}
	b.text.Reset()
	b.signature = nil
}

func (b *replyBuilder) build() agent.Reply {
	b.endText()
	return b.Reply
}

func signed(signature []byte) json.RawMessage {
	if len(signature) == 0 {
		return nil
	}
	native, _ := json.Marshal(genai.Part{ThoughtSignature: signature})
	return native
}

func outcome(result *genai.CodeExecutionResult) *cellar.Result {
	switch result.Outcome {
	case genai.OutcomeOK:
		return &cellar.Result{Status: cellar.StatusOK, Stdout: result.Output}
	case genai.OutcomeDeadlineExceeded:
		return &cellar.Result{Status: cellar.StatusTimeout, Stdout: result.Output}
	}
	return &cellar.Result{Status: cellar.StatusError, Stderr: result.Output}
}
