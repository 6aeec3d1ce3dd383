package cellar

import (
	"io"
	"time"
)

// Option changes how one cell or command runs.
type Option func(*settings)

type settings struct {
	timeout      time.Duration
	output       func(Output)
	env          map[string]string
	dir          string
	stdin        io.Reader
	fileContents bool
	checkpoint   bool
	language     Language
	input        *inputPipe
	terminal     *TerminalSize
	session      string
	kernelDir    string
	jsonForms    bool
	room         resultRoom
	stopping     func() // called if the execution is told to stop
}

func (s *settings) addListener(listen func(Output)) {
	first := s.output
	s.output = func(output Output) {
		listen(output)
		if first != nil {
			first(output)
		}
	}
}

// WithTimeout replaces the sandbox's timeout for this call. Zero keeps it,
// which for a background command is none.
func WithTimeout(timeout time.Duration) Option {
	return func(s *settings) { s.timeout = timeout }
}

// WithOutput passes output to listen as it comes, one call at a time, and
// before any of it is cut. Code that prints faster than listen returns is made to wait.
// Output that has yet to be passed on 15 s after the code was told to stop is only in the result.
func WithOutput(listen func(Output)) Option {
	return func(s *settings) { s.output = listen }
}

// WithEnv sets variables for this call alone.
func WithEnv(env map[string]string) Option {
	return func(s *settings) { s.env = env }
}

// WithDir starts a shell command in a folder other than the workspace. The path
// is relative to that, or absolute. If there is no such folder, the call returns [io/fs.ErrNotExist].
func WithDir(dir string) Option {
	return func(s *settings) { s.dir = dir }
}

// WithSession runs a shell command in the named session, which its first command makes. A session keeps
// the folder, variables, functions and aliases from one command to the next, and is in snapshots. A name has
// up to 64 letters, digits, "-" and "_"; "" is no session. A background command starts from its session and leaves it as it is.
func WithSession(name string) Option {
	return func(s *settings) { s.session = name }
}

// WithStdin gives a shell command its input. Cells have none. If reading fails,
// the command is stopped before it sees an end, and its result has
// [StatusError] and a hint with the cause. A Read that is waiting when the
// command ends is not interrupted: close the reader then.
func WithStdin(stdin io.Reader) Option {
	return func(s *settings) { s.stdin = stdin }
}

// WithOpenInput keeps a background command's input open for [Process.Write],
// after anything from [WithStdin], until [Process.CloseInput].
func WithOpenInput() Option {
	return func(s *settings) { s.input = newInputPipe() }
}

// WithKernelDir sets a kernel's working folder. Only the first cell that gives this option
// to a kernel has any effect. The path is absolute, or starts with ~/ for the sandbox's home.
func WithKernelDir(dir string) Option {
	return func(s *settings) { s.kernelDir = dir }
}

// WithJSONForms adds a form to each display of a list or a dict ("text/x-e2b-json"),
// of a DataFrame ("text/x-e2b-data") and of a matplotlib figure ("text/x-e2b-chart"): the value as JSON text.
func WithJSONForms() Option {
	return func(s *settings) { s.jsonForms = true }
}

// WithReserve lets a caller bound the memory that many results hold together.
// Before long text, a display or a file's content is taken in, reserve is asked for
// that many bytes. It must not block. What it refuses is left out, and the hint says so.
func WithReserve(reserve func(size int64) bool) Option {
	return func(s *settings) { s.room.reserve = reserve }
}

// WithFileContents puts the content of each changed file in the result, within Limits.FileContents.
func WithFileContents() Option {
	return func(s *settings) { s.fileContents = true }
}

// WithCheckpoint does [Kernel.Checkpoint] after the cell, before the next one starts.
func WithCheckpoint() Option {
	return func(s *settings) { s.checkpoint = true }
}
