// Package api holds the JSON of the HTTP API, for the server and the remote
// back end. The jsonschema tags become descriptions in the OpenAPI document.
package api

import (
	"encoding/json"
	"time"

	"github.com/cellar/cellar"
)

// Info describes a server, as one tenant sees it.
type Info struct {
	Tenant       string              `json:"tenant"`
	Quota        int                 `json:"quota,omitempty" jsonschema:"The most live sandboxes that the tenant may have."`
	Backend      cellar.Capabilities `json:"backend"`
	Environments []string            `json:"environments" jsonschema:"The environments besides the default one."`
	Limits       Limits              `json:"limits"`
}

// SandboxOptions is what a request may say about a new sandbox.
type SandboxOptions struct {
	TTLSeconds       float64           `json:"ttl_seconds,omitempty" jsonschema:"Short for limits.ttl_seconds."`
	Environment      string            `json:"environment,omitempty" jsonschema:"One of the operator's environments."`
	Limits           Limits            `json:"limits,omitzero"`
	Env              map[string]string `json:"env,omitempty" jsonschema:"Variables for cells and commands."`
	Secrets          []Secret          `json:"secrets,omitempty" jsonschema:"Values that the code can send in headers, and cannot see."`
	Metadata         map[string]string `json:"metadata,omitempty" jsonschema:"Notes of the client's own."`
	Functions        []Function        `json:"functions,omitempty" jsonschema:"Functions that the client answers."`
	Network          *Network          `json:"network,omitempty" jsonschema:"The part of the operator's network that the sandbox may reach: all by default, and none for {}."`
	Snapshot         string            `json:"snapshot,omitempty" jsonschema:"The id or name of a snapshot to start from."`
	AutoPause        bool              `json:"auto_pause,omitempty" jsonschema:"Pause the sandbox at its TTL instead of ending it."`
	NoRecovery       bool              `json:"no_recovery,omitempty" jsonschema:"Keep no standby to restore variables from."`
	FreshInterpreter bool              `json:"fresh_interpreter,omitempty" jsonschema:"Start kernels anew instead of forking them."`
	StrictMemory     bool              `json:"strict_memory,omitempty" jsonschema:"Code that goes over the memory limit gets out_of_memory, however briefly it did."`
}

// CreateRequest asks for a key's sandbox, or for a new one.
type CreateRequest struct {
	Key string `json:"key,omitempty" jsonschema:"The conversation's id. A key has one sandbox at a time."`
	SandboxOptions
}

// Function declares a host function.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Schema      json.RawMessage `json:"schema,omitempty" jsonschema:"The JSON Schema of an object whose properties are the parameters."`
}

// RenewRequest restarts a TTL.
type RenewRequest struct {
	TTLSeconds float64 `json:"ttl_seconds,omitempty" jsonschema:"A new length for the TTL."`
}

// Sandbox describes a sandbox.
type Sandbox struct {
	ID          string            `json:"id"`
	Key         string            `json:"key,omitempty"`
	State       string            `json:"state" jsonschema:"running or paused. Any use resumes a paused sandbox."`
	Backend     string            `json:"backend"`
	Environment string            `json:"environment,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Created     time.Time         `json:"created"`
	Expires     time.Time         `json:"expires" jsonschema:"When the sandbox ends, or is paused, unless it is used again."`
	Limits      Limits            `json:"limits"`
	Unenforced  []cellar.Feature  `json:"unenforced,omitempty" jsonschema:"The default limits that the back end cannot enforce, and network if that should be closed and is not known to be."`
}

// SandboxOf returns the JSON form of info.
func SandboxOf(info cellar.Info) Sandbox {
	state := Running
	if info.Paused {
		state = Paused
	}
	return Sandbox{
		ID: info.ID, Key: info.Key, State: state, Backend: info.Backend, Environment: info.Environment, Metadata: shown(info.Metadata),
		Created: info.Created.UTC(), Expires: info.Expires.UTC(), Limits: LimitsOf(info.Limits), Unenforced: info.Unenforced,
	}
}

// SandboxList is a tenant's sandboxes, oldest first.
type SandboxList struct {
	Sandboxes []Sandbox `json:"sandboxes"`
}

// Runtime is the JSON form of [cellar.Runtime].
type Runtime struct {
	Python   string   `json:"python,omitempty"`
	Packages []string `json:"packages,omitempty"`
	Kernels  []string `json:"kernels,omitempty"`
}

// Usage is the JSON form of [cellar.Usage].
type Usage struct {
	MemoryBytes int64   `json:"memory_bytes,omitempty"`
	DiskBytes   int64   `json:"disk_bytes,omitempty"`
	CPUSeconds  float64 `json:"cpu_seconds,omitempty"`
}

// KernelList names the kernels that have been started, oldest first.
type KernelList struct {
	Kernels []string `json:"kernels"`
}

// FileList is what is in a folder, sorted by path.
type FileList struct {
	Files []cellar.FileInfo `json:"files"`
}

// MakeDirRequest names a folder to make.
type MakeDirRequest struct {
	Path string `json:"path"`
}

// MoveRequest gives a file, a link or a folder a new path.
type MoveRequest struct {
	From string `json:"from"`
	To   string `json:"to" jsonschema:"The whole new path."`
}

// Tool describes a tool to a model.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"schema"`
}

// ToolList holds the tools that run code.
type ToolList struct {
	Tools []Tool `json:"tools"`
}

// Artifact describes one version of a kept file.
type Artifact struct {
	Name     string `json:"name"`
	Version  int    `json:"version"`
	MIMEType string `json:"mime_type,omitempty"`
	Size     int64  `json:"size"`
}

// ArtifactList holds a key's artifacts.
type ArtifactList struct {
	Artifacts []Artifact `json:"artifacts"`
}

// Health says that the server is up.
type Health struct {
	Status string `json:"status"`
}
