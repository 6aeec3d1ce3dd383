package wire

import (
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/cellar/cellar"
)

// Protocol is the version that this guest speaks. A version only adds requests and fields,
// and a host must serve every earlier one, since a pod outlives the server that started it.
const Protocol = 2

const (
	// ReplyDepth is how deep the lists in a reply lie, and MaxReplyItems is the length of the longest listing.
	ReplyDepth    = 3
	MaxReplyItems = 100_000
)

// ErrMalformed is a reply that cannot be read.
var ErrMalformed = errors.New("the sandbox sent a malformed reply")

// Greeting is the [Done] of call 0: a supervisor's first frame or, with an Error, its last.
type Greeting struct {
	// Protocol is 0 from a guest of protocol 1.
	Protocol int    `json:"protocol"`
	Error    string `json:"error"`
	// LeftOut names the default preloads that failed, and why.
	LeftOut string `json:"left_out"`
}

// Refusal is a guest's account of why it did not do what it was asked. Any reply may be one.
type Refusal struct {
	Errno   string `json:"errno"`
	Message string `json:"error"`
}

func (r *Refusal) Error() string { return Printable(r.Message) }

func (r *Refusal) Unwrap() error {
	switch r.Errno {
	case "ENOENT":
		return fs.ErrNotExist
	case "EEXIST", "ENOTEMPTY":
		return fs.ErrExist
	case "EACCES", "EPERM", "EROFS":
		return fs.ErrPermission
	case "ENOSPC", "EDQUOT", "EFBIG":
		return cellar.ErrDiskFull
	case "ECONNREFUSED":
		return cellar.ErrPortClosed
	case "EAGAIN", "EMFILE", "ENOMEM":
		return cellar.ErrFull
	case "ENOEXEC":
		return cellar.ErrUnsupported
	case "ELOOP", "EINVAL", "EISDIR", "ENOTDIR", "ENAMETOOLONG", "ENXIO", "E2BIG", "EBUSY":
		return cellar.ErrInvalid
	}
	return nil
}

// DecodeReply returns a [Refusal], or else fills in reply unless that is nil.
func DecodeReply(payload []byte, reply any) error {
	var refused Refusal
	err := json.Unmarshal(payload, &refused)
	if err == nil && refused.Errno != "" {
		return &refused
	}
	if err == nil && reply != nil {
		err = DecodeBounded(payload, reply, ReplyDepth, MaxReplyItems)
	}
	if err != nil {
		return ErrMalformed
	}
	return nil
}

// Report is the supervisor's account of a cell or a command.
type Report struct {
	Refusal
	Cell           int  `json:"cell"`
	ExitCode       *int `json:"exit_code"` // a command's
	Died           *int `json:"died"`      // the kernel's exit code
	Interrupted    bool `json:"interrupted"`
	OutOfMemory    bool `json:"out_of_memory"`    // a process was killed for it
	EndedForMemory bool `json:"ended_for_memory"` // and that settles the status
	// These are a trial's.
	OverTime       bool             `json:"over_time"`
	Untouched      bool             `json:"untouched"`
	CPUMicros      int64            `json:"cpu"`
	PeakMemory     int64            `json:"peak"`
	State          cellar.State     `json:"state"`
	Recovery       *cellar.Recovery `json:"recovery"`
	TruncatedBytes int64            `json:"truncated_bytes"`
	Files          []cellar.File    `json:"files"`
	DroppedFiles   int              `json:"dropped_files"`
}

// KernelReport is the payload of an [Outcome]: the kernel's account of a cell, which the cell can forge.
type KernelReport struct {
	Error           *cellar.Exception `json:"error"`
	ExitCode        *int              `json:"exit_code"`
	OutOfMemory     bool              `json:"out_of_memory"`
	Hint            string            `json:"hint"`
	Notice          string            `json:"notice"`
	TruncatedBytes  int64             `json:"truncated_bytes"`
	DroppedDisplays int               `json:"dropped_displays"`
	Restart         bool              `json:"restart"` // the cell asked for one
}

// Entry answers a [StatFile]. Its time is in Unix seconds.
type Entry struct {
	cellar.FileInfo
	Modified float64 `json:"modified"`
}

// Listing answers a [ListFiles].
type Listing struct {
	Entries []Entry `json:"entries"`
}

// Usage answers an [Inspect] that asked for figures. One that asked for packages gets a [cellar.Runtime].
type Usage struct {
	Memory     int64   `json:"memory"`
	Disk       int64   `json:"disk"`
	CPUSeconds float64 `json:"cpu_seconds"`
}
