package api

import (
	"math"
	"time"

	"github.com/cellar/cellar"
)

// Limits is the JSON form of [cellar.Limits].
type Limits struct {
	TimeoutSeconds      float64 `json:"timeout_seconds,omitempty" jsonschema:"For one cell."`
	ShellTimeoutSeconds float64 `json:"shell_timeout_seconds,omitempty" jsonschema:"For one command."`
	TTLSeconds          float64 `json:"ttl_seconds,omitempty" jsonschema:"How long the sandbox may stay unused."`
	MaxLifeSeconds      float64 `json:"max_life_seconds,omitempty" jsonschema:"Ends the sandbox however busy it is."`
	MemoryBytes         int64   `json:"memory_bytes,omitempty"`
	DiskBytes           int64   `json:"disk_bytes,omitempty"`
	Processes           int     `json:"processes,omitempty" jsonschema:"Threads count too."`
	CPUs                float64 `json:"cpus,omitempty"`
	CodeBytes           int     `json:"code_bytes,omitempty" jsonschema:"For one cell."`
	OutputBytes         int     `json:"output_bytes,omitempty" jsonschema:"For each of a result's stdout, stderr and text."`
	DisplaysBytes       int     `json:"displays_bytes,omitempty" jsonschema:"For all of a result's displays."`
	FileContentsBytes   int     `json:"file_contents_bytes,omitempty" jsonschema:"For all the file contents in a result."`
}

// LimitsOf returns the JSON form of l.
func LimitsOf(l cellar.Limits) Limits {
	return Limits{
		TimeoutSeconds: l.Timeout.Seconds(), ShellTimeoutSeconds: l.ShellTimeout.Seconds(),
		TTLSeconds: l.TTL.Seconds(), MaxLifeSeconds: l.MaxLife.Seconds(),
		MemoryBytes: l.Memory, DiskBytes: l.Disk, Processes: l.Processes, CPUs: l.CPUs,
		CodeBytes: l.Code, OutputBytes: l.Output, DisplaysBytes: l.Displays, FileContentsBytes: l.FileContents,
	}
}

// Library undoes [LimitsOf].
func (l Limits) Library() cellar.Limits {
	return cellar.Limits{
		Timeout: Duration(l.TimeoutSeconds), ShellTimeout: Duration(l.ShellTimeoutSeconds),
		TTL: Duration(l.TTLSeconds), MaxLife: Duration(l.MaxLifeSeconds),
		Memory: l.MemoryBytes, Disk: l.DiskBytes, Processes: l.Processes, CPUs: l.CPUs,
		Code: l.CodeBytes, Output: l.OutputBytes, Displays: l.DisplaysBytes, FileContents: l.FileContentsBytes,
	}
}

// Duration converts seconds. A huge number does not wrap round, and a tiny one
// does not become 0, which stands for a default.
func Duration(seconds float64) time.Duration {
	if seconds == 0 {
		return 0
	}
	const century = 100 * 365 * 24 * time.Hour
	nanoseconds := min(max(math.Round(math.Abs(seconds)*1e9), 1), float64(century))
	return time.Duration(math.Copysign(nanoseconds, seconds))
}
