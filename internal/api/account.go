package api

import (
	"time"

	"github.com/cellar/cellar"
)

// Totals is the JSON form of [cellar.Totals].
type Totals struct {
	Executions      int64 `json:"executions" jsonschema:"The cells and commands that have ended."`
	CPUMS           int64 `json:"cpu_ms"`
	RunningMS       int64 `json:"running_ms" jsonschema:"How long sandboxes have been there, pauses left out."`
	PeakMemoryBytes int64 `json:"peak_memory_bytes" jsonschema:"The largest of the results'."`
}

func totalsOf(t cellar.Totals) Totals {
	return Totals{t.Executions, t.CPUTime.Milliseconds(), t.RunningTime.Milliseconds(), t.PeakMemory}
}

// Allotment is the JSON form of a tenant's [cellar.Allotment].
type Allotment struct {
	UsedBytes  int64 `json:"used_bytes"`
	ShareBytes int64 `json:"share_bytes,omitempty" jsonschema:"Left out if the server has no budget for this."`
}

// Account is the JSON form of [cellar.Account].
type Account struct {
	Since time.Time `json:"since" jsonschema:"When this server began to count."`
	Totals
	SandboxesMade int              `json:"sandboxes_made"`
	Memory        Allotment        `json:"memory"`
	Disk          Allotment        `json:"disk" jsonschema:"Lasting workspaces and saved state."`
	Sandboxes     []SandboxAccount `json:"sandboxes" jsonschema:"Those that this server holds now."`
}

// SandboxAccount is the JSON form of [cellar.SandboxAccount].
type SandboxAccount struct {
	ID          string `json:"id"`
	MemoryBytes int64  `json:"memory_bytes"`
	Totals
}

// AccountOf returns the JSON form of a.
func AccountOf(a cellar.Account) Account {
	account := Account{
		Since: a.Since.UTC(), Totals: totalsOf(a.Totals), SandboxesMade: a.Made, Sandboxes: []SandboxAccount{},
		Memory: Allotment{a.Memory.Used, a.Memory.Of}, Disk: Allotment{a.Disk.Used, a.Disk.Of},
	}
	for _, s := range a.Sandboxes {
		account.Sandboxes = append(account.Sandboxes, SandboxAccount{s.ID, s.Memory, totalsOf(s.Totals)})
	}
	return account
}

// Workspace describes a key's lasting workspace.
type Workspace struct {
	Key       string `json:"key"`
	SizeBytes int64  `json:"size_bytes" jsonschema:"As it counts against the disk limit."`
}

// Network is the part of the operator's network that one sandbox may reach.
type Network struct {
	Allow        []string `json:"allow,omitempty" jsonschema:"HOST[:PORT], *.example.com or *."`
	AllowPrivate []string `json:"allow_private,omitempty" jsonschema:"The same as allow."`
	PackageIndex bool     `json:"package_index,omitempty" jsonschema:"Let pip install."`
	NPM          bool     `json:"npm,omitempty" jsonschema:"Let npm install."`
}
