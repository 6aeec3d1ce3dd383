package agent

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/cellar/cellar"
)

// Protocol is how a model asks for code to be run.
type Protocol string

// The protocols.
const (
	ProtocolTools   Protocol = "tools"   // by tool calls
	ProtocolFences  Protocol = "fences"  // by a block of code in its text
	ProtocolBuiltin Protocol = "builtin" // the provider runs the code, and gets the attached files
)

const (
	defaultErrorRetries = 2
	defaultMaxTurns     = 30
)

// Config sets up an [Agent]. Model and Manager are required.
type Config struct {
	// Name is told to the model, and labels events.
	Name string
	// Instruction is the caller's system prompt. What the protocol needs is added to it.
	Instruction string
	Model       Model
	// Manager makes the sandboxes. ProtocolBuiltin needs none.
	Manager *cellar.Manager
	// Protocol is ProtocolTools by default.
	Protocol Protocol
	// Fences holds the delimiters of ProtocolFences.
	Fences Fences
	// Stateless runs each piece of code in a throw-away sandbox, and makes
	// python_exec the only tool. A back end that keeps no state implies it.
	Stateless bool
	// Tools are the caller's own, which the model calls directly, beside those that
	// run code. They need ProtocolTools, and Policy does not see them. The model reads
	// up to 16 KiB of what one returns: a string as it is, and any other value as JSON.
	Tools []cellar.Function
	// Link, if set, gives the model start_server, and returns the address at which the user
	// opens a preview, as server.LocalLinks does.
	// It needs ProtocolTools and a back end with ports. Policy sees the command.
	Link func(*cellar.Sandbox, cellar.Preview) (string, error)
	// Policy, if set, sees all code before it runs.
	Policy Policy
	// Artifacts takes the images and files: a new [MemoryStore] by default.
	Artifacts ArtifactStore
	// ErrorRetries is how many times in a row the model may try again after a
	// failure: 2 if nil. With new(0), the first failure ends the run.
	ErrorRetries *int
	// MaxTurns caps the model's replies in one run: 30.
	MaxTurns int
	// ShowImages sends PNG and JPEG images to the model, besides their names.
	ShowImages bool
	// NoProfile leaves out the summary of each attached data file.
	NoProfile bool
}

// Agent answers questions by letting a model run code. It is safe for
// concurrent use, with a [Conversation] for each run.
type Agent struct {
	config Config
	tools  []ownTool
}

// New checks config and returns its agent.
func New(config Config) (*Agent, error) {
	config.Protocol = cmp.Or(config.Protocol, ProtocolTools)
	config.MaxTurns = cmp.Or(config.MaxTurns, defaultMaxTurns)
	config.ErrorRetries = new(*cmp.Or(config.ErrorRetries, new(defaultErrorRetries)))
	if err := config.validate(); err != nil {
		return nil, err
	}
	if config.Artifacts == nil {
		config.Artifacts = &MemoryStore{}
	}
	if config.Protocol != ProtocolBuiltin && !config.Manager.Capabilities().Has(cellar.FeatureState) {
		config.Stateless = true
	}
	tools, err := newOwnTools(&config)
	if err != nil {
		return nil, err
	}
	return &Agent{config, tools}, nil
}

// Artifacts returns the store that holds the agent's artifacts.
func (a *Agent) Artifacts() ArtifactStore { return a.config.Artifacts }

func (c *Config) validate() error {
	switch {
	case c.Model == nil:
		return errors.New("the agent has no model: set Config.Model")
	case *c.ErrorRetries < 0:
		return errors.New("the number of error retries is negative: give 0 or more")
	case c.MaxTurns < 0:
		return errors.New("the cap on turns is negative: give 1 or more")
	case c.Protocol == ProtocolBuiltin:
		return c.validateBuiltin()
	case c.Protocol != ProtocolTools && c.Protocol != ProtocolFences:
		return fmt.Errorf("there is no protocol %.40q: use tools, fences or builtin", c.Protocol)
	case c.Manager == nil:
		return errors.New("the agent has no sandbox manager: set Config.Manager")
	}
	return c.Fences.Validate()
}

func (c *Config) validateBuiltin() error {
	if c.Policy != nil {
		return errors.New("with the builtin protocol the provider runs the code, so no policy or confirmation can see it first: use the tools or fences protocol")
	}
	runner, ok := c.Model.(CodeRunner)
	if !ok {
		return errors.New("the builtin protocol needs a Gemini model, whose provider runs the code: choose one, or use the tools or fences protocol")
	}
	return runner.CanRunCode()
}
