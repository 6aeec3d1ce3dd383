package e2b

import (
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// typingTimeout is how long a client may take over one piece of a command's streamed input.
const typingTimeout = time.Hour

type input struct {
	Stdin []byte `json:"stdin"`
	PTY   []byte `json:"pty"`
}

func (c *call) commandWithInput(wanted selector) (*cellar.Process, error) {
	command, err := c.runningCommand(wanted)
	if err == nil && c.session.processOf(command).noInput {
		return nil, api.Invalid.Errorf("the command takes no input: start it with stdin set to true")
	}
	return command, err
}

func sendInput(c *call, request processRequest) (nothing, error) {
	command, err := c.commandWithInput(request.Process)
	if err != nil {
		return nothing{}, err
	}
	data, wrong := request.Input.Stdin, request.Input.PTY
	if _, isTerminal := command.Terminal(); isTerminal {
		data, wrong = wrong, data
	}
	if wrong != nil {
		return nothing{}, api.Invalid.Errorf("the input is of the wrong kind: send pty to a terminal, and stdin to any other command")
	}
	if err = command.Write(c.Ctx, data); errors.Is(err, cellar.ErrInputClosed) {
		err = api.Invalid.Errorf("the command's stdin is closed: start another command")
	}
	return nothing{}, err
}

func closeStdin(c *call, request processRequest) (nothing, error) {
	command, err := c.commandWithInput(request.Process)
	if err != nil {
		return nothing{}, err
	} else if _, isTerminal := command.Terminal(); isTerminal {
		return nothing{}, api.Invalid.Errorf("a terminal's input cannot be closed: send it the byte 4, which is Ctrl-D")
	}
	command.CloseInput()
	return nothing{}, nil
}

// streamInput is sendInput for a stream of messages, of which the first names the command.
func streamInput(c *call) error {
	if err := c.requireType(streamType); err != nil {
		return err
	}
	c.Body.Timeout = typingTimeout
	var target selector
	for {
		text, err := readFrame(c.HeldBody(), web.SmallBody)
		if errors.Is(err, io.EOF) {
			return c.Send(http.StatusOK, streamType, append(frame(0, nothing{}), endFrame(nil)...))
		}
		var message struct{ Start, Data *processRequest }
		if err == nil {
			err = c.parseFrame(text, &message)
		}
		switch {
		case err != nil:
		case message.Start != nil:
			target = message.Start.Process
			_, err = c.commandWithInput(target)
		case message.Data != nil:
			_, err = sendInput(c, processRequest{Process: target, Input: message.Data.Input})
		}
		if err != nil {
			return err
		}
	}
}
