package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/cellar/cellar"
)

// run is the state of one call to [Agent.Run].
type run struct {
	*Config
	ownTools     []ownTool
	conversation *Conversation
	listen       func(Event)
	answer       Answer
	// sandbox is nil if code runs in throw-away sandboxes or at the provider.
	sandbox *cellar.Sandbox
	// loss tells the model that its sandbox was replaced, and restored what became of the attached files.
	loss, restored string
	// told says that those went with the user's message, so that no result repeats them.
	told bool
	// unanswered counts the parts that were in the user's message before this run added its own.
	unanswered int
	// failedThisTurn makes failures in one reply count once: the model has had no chance to mend them.
	failedThisTurn bool
}

// Run adds a user's message to the conversation, and lets the model run code
// until it answers or meets a limit. It passes each event to listen, which may
// be nil, one call at a time.
//
// An error means that the model or the sandbox could not be used, or that ctx
// ended. The conversation stays valid, and a run with no message goes on from there.
func (a *Agent) Run(ctx context.Context, conversation *Conversation, message []Part, listen func(Event)) (*Answer, error) {
	if conversation == nil {
		return nil, errors.New("the conversation is nil: pass a new one, &agent.Conversation{}")
	}
	if err := conversation.open(a.config.Protocol); err != nil {
		return nil, err
	}
	isEmpty := Message{Parts: message}.isEmpty()
	if isEmpty && !conversation.awaitsModel() {
		return nil, errors.New("the message is empty: give a question")
	}
	r := &run{Config: &a.config, ownTools: a.tools, conversation: conversation, listen: listen}
	if err := r.prepare(ctx, message); err != nil {
		return nil, err
	}
	if !isEmpty {
		conversation.Failures = 0
	}
	for r.answer.Reason == "" {
		if err := r.turn(ctx); err != nil {
			conversation.closeCalls("The run was stopped before this call, which did not run.")
			return nil, err
		}
	}
	r.emit(Event{Kind: EventAnswer, Answer: &r.answer})
	return &r.answer, nil
}

// turn gets one reply and acts on it.
func (r *run) turn(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.answer.Turns++
	r.failedThisTurn = false
	r.conversation.forgetOldImages()
	var err error
	switch r.Protocol {
	case ProtocolTools:
		err = r.toolsTurn(ctx)
	case ProtocolFences:
		err = r.fencesTurn(ctx)
	case ProtocolBuiltin:
		err = r.builtinTurn(ctx)
	}
	switch failures := r.conversation.Failures; {
	case err != nil, r.answer.Reason != "":
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case failures > *r.ErrorRetries:
		r.stop(ReasonErrorLimit, fmt.Sprintf("the limit on failures in a row (%d) was reached", *r.ErrorRetries+1))
	case r.answer.Turns >= r.MaxTurns:
		r.stop(ReasonTurnLimit, fmt.Sprintf("the limit on turns (%d) was reached", r.MaxTurns))
	}
	return nil
}

// stop ends the run at a limit, and leaves word for the model's next turn.
func (r *run) stop(reason Reason, detail string) {
	r.answer.Reason, r.answer.Detail = reason, detail
	r.conversation.tell(Part{Text: "[The run was stopped here: " + detail + ".]"})
}

// conclude deals with a reply that has nothing to run.
func (r *run) conclude(reply Reply) {
	r.conversation.addReply(reply.Message)
	switch {
	case reply.Finish == FinishCutOff:
		r.stop(ReasonCutOff, "the reply was cut off by its limit on tokens or by the end of the model's context, and no unfinished code was run")
	case reply.Finish == FinishBlocked:
		r.stop(ReasonBlocked, "the provider blocked the reply"+labelled(": ", clipped(reply.Detail, 512)))
	case reply.Finish == FinishMalformed, reply.Message.isEmpty():
		r.notify("the model's reply was empty or malformed%s", labelled(": ", clipped(reply.Detail, 512)))
		r.count(false)
		r.conversation.tell(Part{Text: "[Your last reply was empty or malformed, and nothing was run. Go on, or give your answer.]"})
		return
	default:
		r.answer.Reason = ReasonAnswered
	}
	r.answer.Text = reply.Message.Text()
}

func (r *run) count(succeeded bool) {
	switch {
	case succeeded:
		r.conversation.Failures = 0
	case !r.failedThisTurn:
		r.conversation.Failures++
	}
	r.failedThisTurn = !succeeded
}

func (r *run) request(protocolNeeds string) Request {
	name := ""
	if r.Name != "" {
		name = "Your name is " + r.Name + "."
	}
	return Request{Instruction: joinWith("\n\n", []string{r.Instruction, name, protocolNeeds})}
}

func (r *run) emit(event Event) {
	if r.listen != nil {
		event.Agent = r.Name
		r.listen(event)
	}
}

func (r *run) emitText(text string) {
	if text != "" {
		r.emit(Event{Kind: EventText, Text: text})
	}
}

func (r *run) notify(format string, args ...any) {
	r.emit(Event{Kind: EventNotice, Text: fmt.Sprintf(format, args...)})
}
