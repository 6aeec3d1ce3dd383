//go:build !slim

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/agent"
)

// chat is the conversation of one `cellar ask`.
type chat struct {
	cmd          *cobra.Command
	agent        *agent.Agent
	conversation *agent.Conversation
	savePath     string
	// files go with the first question.
	files      []agent.Part
	input      *lineReader
	transcript *transcript
}

// ask puts one question. It prints why there was no answer, unless nothing happened at all.
func (c *chat) ask(ctx context.Context, question string) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	c.transcript.begin(stop)
	message := append(slices.Clone(c.files), agent.Part{Text: strings.ToValidUTF8(question, "\ufffd")})
	answer, err := c.agent.Run(ctx, c.conversation, message, c.transcript.show)
	c.transcript.end()
	if err == nil || c.transcript.started {
		c.files = nil
	}
	if unsaved := saveConversation(c.savePath, c.conversation); unsaved != nil {
		printError(c.cmd.ErrOrStderr(), unsaved)
		if err == nil {
			return exitFailed
		}
	}
	switch {
	case err != nil && !c.transcript.started:
		return stopCause(ctx, err)
	case err != nil:
		err = stopCause(ctx, err)
	case answer.Reason != agent.ReasonAnswered:
		err = fmt.Errorf("stopped (%s): %s%s", answer.Reason, answer.Detail, fixes[answer.Reason])
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	default:
		return nil
	}
	printError(c.cmd.ErrOrStderr(), err)
	return exitFailed
}

var fixes = map[agent.Reason]string{
	agent.ReasonErrorLimit: "; --error-retries allows more",
	agent.ReasonTurnLimit:  "; --max-turns allows more",
	agent.ReasonCutOff:     "; --max-tokens raises the first",
}

// converse asks each line of standard input. At a terminal, a failure or Ctrl-C ends only its question.
func (c *chat) converse(ctx context.Context) (outcome error) {
	screen, asked := c.cmd.ErrOrStderr(), false
	if c.input.isTerminal {
		_, _ = fmt.Fprintln(screen, "Ask a question. Ctrl-C interrupts an answer, Ctrl-D quits.")
	}
	for {
		if c.input.isTerminal {
			_, _ = fmt.Fprint(screen, "> ")
		}
		question, err := c.input.next(ctx)
		switch {
		case c.input.isTerminal && (errors.Is(err, io.EOF) || errors.Is(err, errInterrupted)):
			_, _ = fmt.Fprintln(screen)
			return nil
		case errors.Is(err, io.EOF) && !asked:
			return errors.New("there is no question: give one as an argument, or on standard input")
		case errors.Is(err, io.EOF), question == "exit", question == "quit":
			return outcome
		case err != nil:
			return err
		case question == "":
			continue
		}
		err = c.askInterruptibly(ctx, question)
		_, isReported := errors.AsType[exitStatus](err)
		if asked && err != nil && !isReported && !c.input.isTerminal { // the command has started, so this is a failure
			printError(screen, err)
			return exitFailed
		}
		switch asked = true; {
		case ctx.Err() != nil, err != nil && !isReported && !c.input.isTerminal:
			return err
		case err != nil && !isReported:
			printError(screen, err)
		case err != nil && !c.input.isTerminal:
			outcome = err
		}
	}
}

func (c *chat) askInterruptibly(ctx context.Context, question string) error {
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	if c.input.isTerminal {
		defer onInterrupt(func() { interrupt(errInterrupted) })()
	}
	return c.ask(ctx, question)
}

// confirm is the policy of --confirm. Any answer but yes refuses, and a longer one goes to the model.
func (c *chat) confirm(ctx context.Context, code agent.Code) error {
	c.input.discardTyped() // a second "y" for the last code must not approve this
	c.transcript.showForConfirmation(code)
	_, _ = fmt.Fprint(c.cmd.ErrOrStderr(), "Run this? [y/N, or say what to do instead] ")
	reply, err := c.input.next(ctx)
	if err != nil || !c.input.isTerminal {
		_, _ = fmt.Fprintln(c.cmd.ErrOrStderr())
	}
	switch word := strings.ToLower(reply); {
	case err != nil:
		return errors.New("the user could not be asked, as standard input has ended")
	case word == "y", word == "yes":
		return nil
	case word == "", word == "n", word == "no":
		return errors.New("the user declined to run this")
	}
	return errors.New("the user declined to run this, and said: " + reply)
}

func (c *chat) askUser(ctx context.Context, question string) (string, error) {
	c.input.discardTyped()
	_, _ = fmt.Fprint(c.cmd.ErrOrStderr(), question)
	return c.input.next(ctx)
}

// closeSandbox ends a sandbox that would outlive the command, unless the conversation can be resumed.
func (c *chat) closeSandbox(manager *cellar.Manager) {
	if c.savePath != "" || c.conversation.Sandbox.ID == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if sandbox, err := manager.Get(ctx, c.conversation.Sandbox.ID); err == nil {
		_ = sandbox.Close()
	}
}
