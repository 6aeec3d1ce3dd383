package agent

import "github.com/cellar/cellar"

// EventKind tells events apart.
type EventKind string

// The kinds of event, each with the field that it sets.
const (
	EventText     EventKind = "text"      // Text: a piece of the model's prose
	EventCode     EventKind = "code"      // Code: about to go to the policy and then run
	EventOutput   EventKind = "output"    // Output: from code that is running
	EventResult   EventKind = "result"    // Result: of the last code
	EventArtifact EventKind = "artifact"  // Artifact: saved from the last result
	EventToolCall EventKind = "tool_call" // ToolCall: of one of Config.Tools, about to be made
	EventNotice   EventKind = "notice"    // Text: a refusal, a bad call, a wait for a rate limit
	EventAnswer   EventKind = "answer"    // Answer: the last event of a run without an error
)

// Event is something that happens during a run. All of it is untrusted.
type Event struct {
	Kind EventKind `json:"kind"`
	// Agent is the agent's name.
	Agent    string         `json:"agent,omitempty"`
	Text     string         `json:"text,omitempty"`
	Code     *Code          `json:"code,omitempty"`
	Output   *cellar.Output `json:"output,omitempty"`
	Result   *cellar.Result `json:"result,omitempty"`
	Artifact *Artifact      `json:"artifact,omitempty"`
	ToolCall *ToolCall      `json:"tool_call,omitempty"`
	Answer   *Answer        `json:"answer,omitempty"`
}

// Reason says why a run ended.
type Reason string

// The reasons for which a run ends.
const (
	ReasonAnswered   Reason = "answered"
	ReasonErrorLimit Reason = "error_limit" // Config.ErrorRetries was used up
	ReasonTurnLimit  Reason = "turn_limit"  // Config.MaxTurns was reached
	ReasonCutOff     Reason = "cut_off"     // the reply met a limit on tokens, and its code was not run
	ReasonBlocked    Reason = "blocked"     // the provider filtered or refused the reply
)

// Answer is the outcome of a run.
type Answer struct {
	// Text is the model's last reply. It is empty when a limit ended the run.
	Text   string `json:"text"`
	Reason Reason `json:"reason"`
	// Detail explains a Reason other than ReasonAnswered.
	Detail    string     `json:"detail,omitempty"`
	Artifacts []Artifact `json:"artifacts,omitempty"`
	// Turns counts the model's replies.
	Turns int   `json:"turns"`
	Usage Usage `json:"usage"`
}
