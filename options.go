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
	stdin        io.Reader
	fileContents bool
	checkpoint   bool
}

// WithTimeout replaces the sandbox's timeout for this call. Zero keeps it.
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

// WithStdin gives a shell command its input. Cells have none.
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
