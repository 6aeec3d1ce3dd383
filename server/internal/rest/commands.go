package rest

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

func startCommand(x *exchange, limit int64) error {
	var request api.StartRequest
	if err := x.decode(&request, limit); err != nil {
		return err
	}
	sandbox, err := x.Sandbox()
	if err != nil {
		return err
	}
	if request.Command == nil {
		return missing("command", "python -m http.server")
	}
	options := []cellar.Option{cellar.WithDir(request.Dir), cellar.WithEnv(request.Env), cellar.WithTimeout(api.Duration(request.TimeoutSeconds))}
	if request.Stdin != "" {
		options = append(options, cellar.WithStdin(strings.NewReader(request.Stdin)))
	}
	if request.KeepStdin {
		options = append(options, cellar.WithOpenInput())
	}
	if request.Terminal != nil {
		options = append(options, cellar.WithTerminal(*request.Terminal))
	}
	command, err := sandbox.Start(x.Ctx, *request.Command, append(options, cellar.WithSession(request.Session))...)
	if err != nil {
		return err
	}
	return x.Reply(http.StatusOK, describeCommand(command))
}

func describeCommand(command *cellar.Process) api.Command {
	described := api.Command{PID: command.PID(), Command: command.Line()}
	if size, ok := command.Terminal(); ok {
		described.Terminal = &size
	}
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
func (x *exchange) command() (*cellar.Process, error) {
	sandbox, err := x.Sandbox()
	if err != nil {
		return nil, err
	}
	text := x.Request.PathValue("pid")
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
		_, err = command.Wait(x.Ctx)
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

func signalCommand(x *exchange, _ *cellar.Sandbox, request api.SignalRequest) (nothing, error) {
	if request.Signal == "" {
		return nothing{}, missing("signal", "SIGTERM")
	}
	command, err := x.command()
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, command.Signal(x.Ctx, request.Signal)
}

func resizeTerminal(x *exchange, _ *cellar.Sandbox, size cellar.TerminalSize) (nothing, error) {
	if size == (cellar.TerminalSize{}) {
		return nothing{}, api.Invalid.Errorf(`the request has no size: give "cols" and "rows"`)
	}
	command, err := x.command()
	if err != nil {
		return nothing{}, err
	}
	return nothing{}, command.Resize(x.Ctx, size)
}

func writeCommandInput(x *exchange) error {
	command, err := x.command()
	if err != nil {
		return err
	}
	piece, err := x.ReadAll(web.SmallBody)
	if err != nil {
		return err
	}
	if err := command.Write(x.Ctx, piece); errors.Is(err, cellar.ErrInputClosed) {
		return api.NotRunning.Errorf("the command takes no more input: it has ended, its input was closed, or it was started without keep_stdin")
	} else if err != nil {
		return err
	}
	return x.NoContent()
}

func closeCommandInput(x *exchange, _ nothing) (nothing, error) {
	command, err := x.command()
	if err == nil {
		command.CloseInput()
	}
	return nothing{}, err
}
