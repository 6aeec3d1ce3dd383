package server

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
)

// commands serves background commands. The library keeps them, and this keeps their open inputs.
type commands struct {
	inputs sync.Map // *cellar.Command to *openInput
}

func (c *commands) start(x *exchange, limit int64) error {
	var request api.StartRequest
	if err := x.decode(&request, limit); err != nil {
		return err
	}
	sandbox, err := x.sandbox()
	if err != nil {
		return err
	}
	if request.Command == nil {
		return missing("command", "python -m http.server")
	}
	options := []cellar.Option{cellar.WithDir(request.Dir), cellar.WithEnv(request.Env), cellar.WithTimeout(api.Duration(request.TimeoutSeconds))}
	input := newOpenInput(request.Stdin)
	if request.KeepStdin {
		options = append(options, cellar.WithStdin(input))
	} else if request.Stdin != "" {
		options = append(options, cellar.WithStdin(strings.NewReader(request.Stdin)))
	}
	command, err := sandbox.Start(x.ctx, *request.Command, options...)
	if err != nil {
		input.close()
		return err
	}
	if request.KeepStdin {
		c.inputs.Store(command, input)
		go func() {
			<-command.Done()
			input.close()
			c.inputs.Delete(command)
		}()
	}
	return x.reply(http.StatusOK, describeCommand(command))
}

func describeCommand(command *cellar.Command) api.Command {
	described := api.Command{PID: command.PID(), Command: command.Line()}
	select {
	case <-command.Done():
	default:
		described.Running = true
	}
	return described
}

func listCommands(_ *exchange, sandbox *cellar.Sandbox, _ nothing) (api.CommandList, error) {
	list := api.CommandList{Commands: []api.Command{}}
	for _, command := range sandbox.Commands() {
		list.Commands = append(list.Commands, describeCommand(command))
	}
	return list, nil
}

// command returns the background command that the path names.
func (x *exchange) command() (*cellar.Command, error) {
	sandbox, err := x.sandbox()
	if err != nil {
		return nil, err
	}
	text := x.request.PathValue("pid")
	pid, _ := strconv.Atoi(text) // no command has 0
	if command := sandbox.Command(pid); command != nil {
		return command, nil
	}
	return nil, api.NotRunning.Errorf("no background command has the pid %.20q: it was never started here, or ended long ago", text)
}

func getCommand(x *exchange, _ nothing) (api.Command, error) {
	command, err := x.command()
	if err != nil {
		return api.Command{}, err
	}
	return describeCommand(command), nil
}

func killCommand(x *exchange, _ nothing) (nothing, error) {
	command, err := x.command()
	if err == nil {
		command.Kill()
		_, err = command.Wait(x.ctx)
	}
	return nothing{}, err
}

func waitForCommand(x *exchange, request *api.WaitRequest) error {
	command, err := x.command()
	if err != nil {
		return err
	}
	if request.TimeoutSeconds < 0 {
		return api.Invalid.Errorf("timeout_seconds is negative: give how long to wait, or leave it out")
	}
	job := &job{CallOptions: api.CallOptions{ForModel: request.ForModel, OmitStreamed: request.OmitStreamed}}
	return x.answer(job, func(ctx context.Context, events *stream) (*cellar.Result, error) {
		if request.TimeoutSeconds > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, api.Duration(request.TimeoutSeconds))
			defer cancel()
		}
		var listen func(cellar.Output)
		if events != nil {
			listen = events.output
		}
		result, err := command.Follow(ctx, listen)
		if errors.Is(err, context.DeadlineExceeded) {
			err = api.Timeout.Errorf("the command is still running: wait again, or kill it")
		}
		return result, err
	})
}

var errInputClosed = api.NotRunning.Errorf("the command takes no more input: it has ended, its input was closed, or it was started without keep_stdin")

func (c *commands) input(command *cellar.Command) *openInput {
	stored, _ := c.inputs.Load(command)
	input, _ := stored.(*openInput)
	return input
}

func (c *commands) write(x *exchange) error {
	command, err := x.command()
	if err != nil {
		return err
	}
	piece, err := x.read(smallBody)
	if err != nil {
		return err
	}
	input := c.input(command)
	if input == nil {
		return errInputClosed
	}
	if err := input.write(x.ctx, piece); err != nil {
		return err
	}
	x.writer.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *commands) closeInput(x *exchange, _ nothing) (nothing, error) {
	command, err := x.command()
	if input := c.input(command); input != nil {
		input.close()
	}
	return nothing{}, err
}

// openInput is a command's input that comes in several requests. Each is taken whole or not at all.
type openInput struct {
	pieces chan []byte
	closed chan struct{}
	close  func()
	unread []byte
}

func newOpenInput(first string) *openInput {
	closed := make(chan struct{})
	return &openInput{make(chan []byte), closed, sync.OnceFunc(func() { close(closed) }), []byte(first)}
}

func (in *openInput) write(ctx context.Context, piece []byte) error {
	select {
	case <-in.closed:
		return errInputClosed
	default:
	}
	select {
	case in.pieces <- piece:
		return nil
	case <-in.closed:
		return errInputClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (in *openInput) Read(p []byte) (int, error) {
	for len(in.unread) == 0 {
		select {
		case in.unread = <-in.pieces:
		case <-in.closed:
			return 0, io.EOF
		}
	}
	n := copy(p, in.unread)
	in.unread = in.unread[n:]
	return n, nil
}
