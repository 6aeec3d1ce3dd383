package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/api"
	"github.com/cellar/cellar/server/internal/web"
)

// terminalShell is how the SDKs open a terminal.
var terminalShell = []string{"/bin/bash", "-i", "-l"}

// loginShell is how the SDKs run a command line, unless they are told otherwise.
var loginShell = []string{"/bin/bash", "-l", "-c"}

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// line returns the command line for a sandbox's shell. That is no login shell,
// as an image's profile would take the environment's Python off the PATH.
func (p processConfig) line() string {
	words := append([]string{p.Cmd}, p.Args...)
	if last := len(words) - 1; slices.Equal(words[:last], loginShell) {
		return words[last]
	} else if slices.Equal(words, terminalShell) {
		return "exec /bin/bash -i"
	}
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return "exec " + strings.Join(words, " ")
}

// process is what E2B knows of a running command besides what the sandbox does.
type process struct {
	Config  processConfig `json:"config"`
	PID     int           `json:"pid"`
	Tag     string        `json:"tag,omitempty"`
	noInput bool
}

// processOf also describes commands that Cellar's own API has started.
func (s *session) processOf(command *cellar.Process) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	config := processConfig{Cmd: loginShell[0], Args: []string{"-c", command.Line()}}
	return cmp.Or(s.processes[command], &process{Config: config, PID: command.PID()})
}

// track keeps a process until its command ends.
func (s *session) track(command *cellar.Process, p *process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes[command] = p
	go func() {
		<-command.Done()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.processes, command)
	}()
}

type selector struct {
	PID int    `json:"pid"`
	Tag string `json:"tag"`
}

type processRequest struct {
	Process selector `json:"process"`
	Signal  string   `json:"signal"`
	Input   input    `json:"input"`
	PTY     terminal `json:"pty"`
}

type terminal struct {
	Size cellar.TerminalSize `json:"size"`
}

func resizeTerminal(c *call, request processRequest) (nothing, error) {
	command, err := c.runningCommand(request.Process)
	if err == nil {
		err = command.Resize(c.Ctx, request.PTY.Size)
	}
	return nothing{}, err
}

func (c *call) runningCommand(wanted selector) (*cellar.Process, error) {
	for _, command := range c.sandbox.Commands() {
		if command.PID() == wanted.PID || wanted.Tag != "" && c.session.processOf(command).Tag == wanted.Tag {
			return command, nil
		}
	}
	return nil, api.NotRunning.Errorf("no command with the pid or tag %.64s is running: it has ended, or was never started", cmp.Or(wanted.Tag, strconv.Itoa(wanted.PID)))
}

func startProcess(c *call) error {
	var request struct {
		Process processConfig `json:"process"`
		PTY     *terminal     `json:"pty"`
		Tag     string        `json:"tag"`
		Stdin   *bool         `json:"stdin"`
	}
	if err := c.decodeOnlyFrame(c.codeBody(), &request); err != nil {
		return err
	}
	config := request.Process
	if config.Cmd == "" || max(len(request.Tag), len(config.Cwd)) > maxPathSize {
		return api.Invalid.Errorf("the process is malformed: name a program, and keep its tag and cwd within %d bytes", maxPathSize)
	}
	timeout, err := c.commandTimeout()
	if err != nil {
		return err
	}
	p := &process{Config: config, Tag: request.Tag, noInput: request.PTY == nil && request.Stdin != nil && !*request.Stdin}
	cwd := absolute(config.Cwd)
	options := []cellar.Option{cellar.WithDir(cwd), cellar.WithEnv(config.Envs), cellar.WithTimeout(timeout)}
	if request.PTY != nil {
		options = append(options, cellar.WithTerminal(request.PTY.Size))
	} else if !p.noInput {
		options = append(options, cellar.WithOpenInput())
	}
	command, err := c.sandbox.Start(c.Ctx, config.line(), options...)
	if err != nil {
		if errors.Is(err, fs.ErrNotExist) { // which the SDKs would take for a missing process
			return api.Invalid.Errorf("the cwd %.200q does not exist: make it first", cwd)
		}
		return err
	}
	p.PID = command.PID()
	c.session.track(command, p)
	return c.follow(command)
}

// commandTimeout returns how long a command may run. With 0, that is as long as its sandbox lives.
func (c *call) commandTimeout() (time.Duration, error) {
	text := cmp.Or(c.Request.Header.Get("Connect-Timeout-Ms"), "0")
	milliseconds, err := strconv.ParseUint(text, 10, 40)
	if err != nil {
		return 0, api.Invalid.Errorf("the command's timeout is %.40q: give whole milliseconds", text)
	}
	return time.Duration(milliseconds) * time.Millisecond, nil
}

// connectProcess also finds a command that has ended lately, so that its result is not lost.
func connectProcess(c *call) error {
	var request processRequest
	if err := c.decodeOnlyFrame(web.SmallBody, &request); err != nil {
		return err
	}
	command, err := c.runningCommand(request.Process)
	if command = cmp.Or(command, c.sandbox.Command(request.Process.PID)); command == nil {
		return err
	}
	return c.follow(command)
}

func processEvent(kind string, fields any) []byte {
	return frame(0, event{"event": event{kind: fields}})
}

// follow streams a command's output and end. A client that hangs up leaves it running.
func (c *call) follow(command *cellar.Process) error {
	s := c.OpenStream(streamType, processEvent("keepalive", nothing{}))
	defer s.Stop()
	_ = s.Send(web.Bytes(processEvent("start", event{"pid": command.PID()})))
	_, isTerminal := command.Terminal()
	result, err := command.Follow(s.Ctx, func(output cellar.Output) {
		if isTerminal {
			output.Kind = "pty"
		}
		_ = s.Send(web.Bytes(processEvent("data", event{string(output.Kind): []byte(output.Text)})))
	})
	if err != nil || result.Status != cellar.StatusOK {
		// A broken connection makes the SDKs ask whether the sandbox lives.
		if gone := c.gone(); gone != nil {
			return gone
		}
	}
	if err == nil && result.Status == cellar.StatusTimeout {
		err = api.Timeout.Errorf("the command reached its timeout and was stopped")
	}
	if err != nil {
		return s.Finish(web.Bytes(endFrame(rpcErrorOf(api.ProblemOf(err)))))
	}
	return s.Finish(web.Bytes(processEvent("end", endOf(result)), endFrame(nil)))
}

// endOf says how a command ended. The SDKs take the exit code 0, and nothing else, for success.
func endOf(result *cellar.Result) event {
	if result.Status == cellar.StatusOK {
		return event{"exitCode": 0, "exited": true, "status": "exit status 0"}
	}
	code := int32(-1)
	if result.ExitCode != nil {
		code = cmp.Or(int32(*result.ExitCode), code)
	}
	status, hint := fmt.Sprintf("exit status %d", code), result.Hint
	if result.Status == cellar.StatusCancelled {
		status, hint = "signal: killed", ""
	}
	return event{"exitCode": code, "exited": result.Status == cellar.StatusError, "status": status, "error": strings.TrimSpace(status + "\n" + hint)}
}

func listProcesses(c *call, _ nothing) (event, error) {
	processes := []*process{}
	for _, command := range c.sandbox.Commands() {
		processes = append(processes, c.session.processOf(command))
	}
	return event{"processes": processes}, nil
}

// sendSignal answers a kill once the command has ended, so that the next call does not find it.
func sendSignal(c *call, request processRequest) (nothing, error) {
	signal := cellar.Signal(strings.TrimPrefix(request.Signal, "SIGNAL_"))
	if signal != cellar.SignalKill && signal != cellar.SignalTerminate { // the protocol names no others
		return nothing{}, notOffered("signals but SIGKILL and SIGTERM", "send others with the command kill")
	}
	command, err := c.runningCommand(request.Process)
	if err != nil {
		return nothing{}, err
	}
	if err := command.Signal(c.Ctx, signal); err != nil || signal != cellar.SignalKill {
		return nothing{}, err
	}
	select {
	case <-command.Done():
		return nothing{}, nil
	case <-c.Ctx.Done():
		return nothing{}, c.Ctx.Err()
	}
}
