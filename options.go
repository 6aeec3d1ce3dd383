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

// WithStdin gives a shell command its input. Cells have none. If reading fails,
// the command is stopped before it sees an end, and its result has
// [StatusError] and a hint with the cause. A Read that is waiting when the
// command ends is not interrupted: close the reader then.
func WithStdin(stdin io.Reader) Option {
	return func(s *settings) { s.stdin = stdin }
}

// WithFileContents puts the content of each changed file in the result, within Limits.FileContents.
func WithFileContents() Option {
	return func(s *settings) { s.fileContents = true }
}

// WithCheckpoint does [Kernel.Checkpoint] after the cell, before the next one starts.
func WithCheckpoint() Option {
	return func(s *settings) { s.checkpoint = true }
}
