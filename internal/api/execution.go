package api

import (
	"encoding/json"

	"github.com/cellar/cellar"
)

// MaxExecutionID bounds the length of [CallOptions.ExecutionID].
const MaxExecutionID = 64

// CallOptions is what every request to run code may say.
type CallOptions struct {
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" jsonschema:"At most the operator's."`
	Env            map[string]string `json:"env,omitempty" jsonschema:"Variables for this call alone."`
	ForModel       bool              `json:"for_model,omitempty" jsonschema:"Add model_text to the result."`
	ExecutionID    string            `json:"execution_id,omitempty" jsonschema:"A random name of up to 64 characters, by which to cancel the call."`
	OmitStreamed   bool              `json:"omit_streamed,omitempty" jsonschema:"Leave out of a stream's result the output that events have carried."`
}

// FileOptions says what becomes of the files that a call changes in a lasting sandbox.
type FileOptions struct {
	FileContents  bool `json:"file_contents,omitempty" jsonschema:"Put each changed file's content in the result."`
	SaveArtifacts bool `json:"save_artifacts,omitempty" jsonschema:"Keep changed files and images as artifacts."`
}

// RunRequest is a cell.
type RunRequest struct {
	Code       *string `json:"code" jsonschema:"The cell, in its language."`
	Language   string  `json:"language,omitempty" jsonschema:"python (the default), javascript, typescript, bash or r. Each has its own kernels, whose full names are LANGUAGE:NAME but for Python's."`
	Kernel     string  `json:"kernel,omitempty" jsonschema:"The kernel, which starts with its first cell."`
	Checkpoint bool    `json:"checkpoint,omitempty" jsonschema:"Checkpoint after the cell."`
	KernelDir  string  `json:"kernel_dir,omitempty" jsonschema:"A folder that the kernel enters before the first of its cells that names one."`
	JSONForms  bool    `json:"json_forms,omitempty" jsonschema:"Add to each display of a list, a dict, a DataFrame or a matplotlib figure its value as JSON text."`
	CallOptions
	FileOptions
}

// ShellRequest is a command.
type ShellRequest struct {
	Command     *string `json:"command" jsonschema:"A command line for bash."`
	Dir         string  `json:"dir,omitempty" jsonschema:"The folder to start in: the workspace by default."`
	Stdin       string  `json:"stdin,omitempty" jsonschema:"The command's input."`
	Session     string  `json:"session,omitempty" jsonschema:"A name under which the folder, variables and functions are kept for the next command."`
	StreamStdin bool    `json:"stream_stdin,omitempty" jsonschema:"The input is sent to the execution after the stream's stdin event."`
	CallOptions
	FileOptions
}

// RunOnceRequest is a cell for a throw-away sandbox.
type RunOnceRequest struct {
	Code    *string        `json:"code" jsonschema:"Python."`
	Files   []Upload       `json:"files,omitempty" jsonschema:"Written to the workspace first."`
	Sandbox SandboxOptions `json:"sandbox,omitzero"`
	CallOptions
}

// Upload is a file for a throw-away sandbox.
type Upload struct {
	Path    string `json:"path"`
	Content []byte `json:"content"`
}

// Result is a [cellar.Result] with what the request asked for besides.
type Result struct {
	cellar.Result
	ModelText string     `json:"model_text,omitempty" jsonschema:"The result as text for a model."`
	Artifacts []Artifact `json:"artifacts,omitempty"`
}

// The events of a stream, besides one for each [cellar.OutputKind].
const (
	EventCall   = "call"
	EventStdin  = "stdin"
	EventResult = "result"
	EventError  = "error"
)

// PeekHeader, with the value "true", marks a read of files that does not count as use of the sandbox.
const PeekHeader = "Cellar-Peek"

// EventStream is the media type of server-sent events.
const EventStream = "text/event-stream"

// Output is the data of an event that carries a [cellar.Output].
type Output struct {
	Text      string         `json:"text,omitempty"`
	Display   cellar.Display `json:"display,omitempty"`
	DisplayID string         `json:"display_id,omitempty"`
	Update    bool           `json:"update,omitempty"`
}

// Call asks the client to run a host function.
type Call struct {
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

// Answer is the outcome of a [Call].
type Answer struct {
	Result json.RawMessage `json:"result,omitempty" jsonschema:"The value to return."`
	Error  *string         `json:"error,omitempty" jsonschema:"Raises HostFunctionError with this text."`
}
