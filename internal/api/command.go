package api

import "github.com/cellar/cellar"

// StartRequest is a command for the background.
type StartRequest struct {
	Command        *string           `json:"command" jsonschema:"A command line for bash."`
	Dir            string            `json:"dir,omitempty" jsonschema:"The folder to start in: the workspace by default."`
	Env            map[string]string `json:"env,omitempty" jsonschema:"Variables for this command alone."`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" jsonschema:"When to kill it: by default, only when the sandbox ends."`
	Stdin          string            `json:"stdin,omitempty" jsonschema:"The command's input."`
	KeepStdin      bool              `json:"keep_stdin,omitempty" jsonschema:"Leave the input open for more."`
	Session        string            `json:"session,omitempty" jsonschema:"A shell session whose folder and variables it starts with."`

	Terminal *cellar.TerminalSize `json:"terminal,omitempty" jsonschema:"Run it in a terminal of this size. An empty command is an interactive shell."`
}

// WaitRequest asks for a background command's result.
type WaitRequest struct {
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"When to stop waiting, with the problem timeout. The command runs on."`
	ForModel       bool    `json:"for_model,omitempty" jsonschema:"Add model_text to the result."`
	OmitStreamed   bool    `json:"omit_streamed,omitempty" jsonschema:"Leave stdout and stderr out of a stream's result."`
}

// SignalRequest is a signal for a background command.
type SignalRequest struct {
	Signal cellar.Signal `json:"signal" jsonschema:"Such as SIGTERM or SIGINT."`
}

// Command describes a background command.
type Command struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	Running bool   `json:"running"`

	Terminal *cellar.TerminalSize `json:"terminal,omitempty"`
}

// CommandList holds the background commands that are running, oldest first.
type CommandList struct {
	Commands []Command `json:"commands"`
}
