package agent

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/cellar/cellar"
)

const conversationVersion = 1

// Conversation is all that an agent needs to go on from where it was. Store it
// as JSON between runs; later releases will read it. The zero value is a new
// conversation. It serves one run at a time.
type Conversation struct {
	// Version is the version of the JSON form.
	Version int `json:"version"`
	// Key names the conversation's sandbox and artifacts. If it is empty, the
	// first run picks one at random.
	Key      string   `json:"key"`
	Protocol Protocol `json:"protocol,omitempty"`
	// Sandbox is what the model has been told about its sandbox.
	Sandbox SandboxRecord `json:"sandbox,omitzero"`
	// Snapshot is what the sandbox of a fork starts from, until its first run.
	Snapshot string `json:"snapshot,omitempty"`
	// Files lists the attached files that have gone into the workspace.
	Files []FileRecord `json:"files,omitempty"`
	// Failures counts the failed attempts since the last success or user message.
	Failures int       `json:"failures,omitempty"`
	History  []Message `json:"history,omitempty"`
	// Skipped counts the first messages of History, which the model no longer gets as it cannot read so much.
	Skipped int `json:"skipped,omitempty"`
}

// SandboxRecord is a sandbox as it was when it was last described to the model.
type SandboxRecord struct {
	ID       string            `json:"id,omitempty"`
	Python   string            `json:"python,omitempty"`
	Packages []string          `json:"packages,omitempty"`
	Files    []cellar.FileInfo `json:"files,omitempty"`
}

// FileRecord is an attached file that has gone into the workspace.
type FileRecord struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// source is never stored: a stored conversation must not name files to read on the host.
	source *File
}

// Role says who wrote a message.
type Role string

// The roles. Results are the user's.
const (
	RoleUser  Role = "user"
	RoleModel Role = "model"
)

// Message is one turn. In a history, roles alternate, and a user's message
// starts with the results of the calls before it.
type Message struct {
	Role  Role   `json:"role"`
	Parts []Part `json:"parts"`
	// Origin names the model that wrote the message, and so can read its Native fields.
	Origin string `json:"origin,omitempty"`
}

// Part is a piece of a message. It has one field set, besides Native.
type Part struct {
	Text       string      `json:"text,omitempty"`
	ToolCall   *ToolCall   `json:"tool_call,omitempty"`
	ToolResult *ToolResult `json:"tool_result,omitempty"`
	// File is a file for the code. The agent moves it to the workspace and leaves a reference.
	File *File `json:"file,omitempty"`
	// Image is a PNG or JPEG image for the model to look at, or one that its provider made.
	Image *File `json:"image,omitempty"`
	// Code and Result tell of code that the provider ran itself.
	Code   *Code          `json:"code,omitempty"`
	Result *cellar.Result `json:"result,omitempty"`
	// Native is what the provider wants back unchanged, such as a thought signature.
	Native json.RawMessage `json:"native,omitempty"`
}

// ToolResult answers a [ToolCall].
type ToolResult struct {
	CallID string `json:"call_id"`
	Name   string `json:"name"`
	Text   string `json:"text"`
	Failed bool   `json:"failed,omitempty"`
}

// File is inline, in Content, or on the host, at Path.
type File struct {
	// Name defaults to the last element of Path, or to one made from the content and MIMEType.
	Name     string `json:"name,omitempty"`
	MIMEType string `json:"mime_type,omitempty"`
	Content  []byte `json:"content,omitempty"`
	Path     string `json:"-"`
}

// Prompt returns the parts of a user's message: the text, and the host's files at the paths.
func Prompt(text string, paths ...string) []Part {
	var parts []Part
	for _, path := range paths {
		parts = append(parts, Part{File: &File{Path: path}})
	}
	return append(parts, Part{Text: text})
}

// Text joins the message's text parts.
func (m Message) Text() string {
	var text strings.Builder
	for _, part := range m.Parts {
		if m.Role == RoleUser && text.Len() > 0 && part.Text != "" {
			text.WriteString("\n\n")
		}
		text.WriteString(part.Text)
	}
	return text.String()
}

func (m Message) calls() []*ToolCall {
	var calls []*ToolCall
	for _, part := range m.Parts {
		if part.ToolCall != nil {
			calls = append(calls, part.ToolCall)
		}
	}
	return calls
}

func (m *Message) dropCalls() {
	m.Parts = slices.DeleteFunc(m.Parts, func(part Part) bool { return part.ToolCall != nil })
}

func (m Message) isEmpty() bool {
	return !slices.ContainsFunc(m.Parts, func(part Part) bool {
		return strings.TrimSpace(part.Text) != "" || part.ToolCall != nil || part.ToolResult != nil ||
			part.File != nil || part.Image != nil || part.Code != nil || part.Result != nil
	})
}

// open checks a conversation that may have come from storage, and fills in a new one.
func (c *Conversation) open(protocol Protocol) error {
	if c.Version < 0 || c.Version > conversationVersion {
		return fmt.Errorf("the conversation has version %d, and this Cellar reads version %d: upgrade Cellar, or start a new conversation", c.Version, conversationVersion)
	}
	if c.Protocol != "" && c.Protocol != protocol {
		return fmt.Errorf("the conversation uses the %.20q protocol, not %q: go on with that one, or start a new conversation", c.Protocol, protocol)
	}
	for i, message := range c.History {
		if message.Role != RoleUser && message.Role != RoleModel {
			return fmt.Errorf("message %d of the conversation has the role %.20q: use %q or %q", i+1, message.Role, RoleUser, RoleModel)
		}
	}
	if c.Skipped < 0 || c.Skipped >= len(c.History) || c.History[c.Skipped].Role != RoleUser { // the caller has edited the history
		c.Skipped = 0
	}
	c.Version, c.Protocol = conversationVersion, protocol
	if c.Key == "" {
		c.Key = strings.ToLower(rand.Text())
	}
	c.closeCalls("The run was interrupted, and it is not known whether this call ran.")
	return nil
}

// tell adds parts to the user's turn.
func (c *Conversation) tell(parts ...Part) {
	parts = slices.DeleteFunc(slices.Clone(parts), func(part Part) bool { return Message{Parts: []Part{part}}.isEmpty() })
	if len(parts) == 0 {
		return
	}
	if !c.awaitsModel() {
		c.History = append(c.History, Message{Role: RoleUser})
	}
	last := &c.History[len(c.History)-1]
	var results, others []Part
	for _, part := range slices.Concat(last.Parts, parts) {
		if part.ToolResult != nil {
			results = append(results, part)
		} else {
			others = append(others, part)
		}
	}
	last.Parts = append(results, others...)
}

func (c *Conversation) awaitsModel() bool {
	return len(c.History) > 0 && c.History[len(c.History)-1].Role == RoleUser
}

// addReply records the model's turn. Some servers give calls no id, or the same one each time.
func (c *Conversation) addReply(message Message) {
	used := map[string]bool{"": true}
	for _, earlier := range c.History {
		for _, call := range earlier.calls() {
			used[call.ID] = true
		}
	}
	for _, call := range message.calls() {
		if used[call.ID] {
			call.ID = rand.Text()[:9] // the one form that Mistral's models accept
		}
		used[call.ID] = true
	}
	if message.Role = RoleModel; !message.isEmpty() {
		c.History = append(c.History, message)
	}
}

// closeCalls answers the last reply's open calls, as providers refuse a history that has any.
func (c *Conversation) closeCalls(why string) {
	answered := map[string]bool{}
	for _, message := range slices.Backward(c.History) {
		for _, part := range message.Parts {
			if part.ToolResult != nil {
				answered[part.ToolResult.CallID] = true
			}
		}
		if message.Role != RoleModel {
			continue
		}
		var results []Part
		for _, call := range message.calls() {
			if !answered[call.ID] {
				results = append(results, Part{ToolResult: &ToolResult{CallID: call.ID, Name: call.Name, Text: why, Failed: true}})
			}
		}
		c.tell(results...)
		return
	}
}

// hasText reports whether any part that the model still gets starts with prefix.
func (c *Conversation) hasText(prefix string) bool {
	return slices.ContainsFunc(c.History[c.Skipped:], func(message Message) bool {
		return slices.ContainsFunc(message.Parts, func(part Part) bool { return strings.HasPrefix(part.Text, prefix) })
	})
}
