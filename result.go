package cellar

import (
	"encoding/base64"
	"time"
)

// Status says how a cell or command ended.
type Status string

// The ways in which a cell or command ends.
const (
	StatusOK          Status = "ok"
	StatusError       Status = "error" // an exception, or an exit code other than 0
	StatusTimeout     Status = "timeout"
	StatusCancelled   Status = "cancelled"
	StatusOutOfMemory Status = "out_of_memory"
	StatusCrashed     Status = "crashed"
)

// State says what became of a kernel's variables.
type State string

// What can become of a kernel's variables.
const (
	StateKept     State = "kept"
	StateRestored State = "restored" // as they were after an earlier cell
	StateLost     State = "lost"
)

// Result is the outcome of a cell or a shell command. The command, the server
// and the clients all use its JSON form.
type Result struct {
	Status Status `json:"status"`
	State  State  `json:"state,omitempty"`
	Stdout string `json:"stdout,omitempty"`
	Stderr string `json:"stderr,omitempty"`
	// TruncatedBytes counts what was cut from the middle of Stdout, Stderr and Text.
	TruncatedBytes int64 `json:"truncated_bytes,omitempty"`
	// Text is the plain form of the cell's last expression.
	Text string `json:"text,omitempty"`
	// Displays holds what the cell displayed, its last expression included.
	Displays []Display `json:"displays,omitempty"`
	// DisplayOffsets has, for each display, how many bytes of Stdout came before
	// it. It is empty if all of Stdout came first.
	DisplayOffsets []int `json:"display_offsets,omitempty"`
	// DroppedDisplays counts displays that were over Limits.Displays.
	DroppedDisplays int `json:"dropped_displays,omitempty"`
	// Files lists the regular files in the workspace that were made or changed.
	Files []File `json:"files,omitempty"`
	// DroppedFiles counts changed files past the first 1,000, or with a malformed path.
	DroppedFiles int        `json:"dropped_files,omitempty"`
	Error        *Exception `json:"error,omitempty"`
	// ExitCode is set for a command, by sys.exit and by a crash. Death by
	// signal N is 128+N, as in a shell.
	ExitCode *int `json:"exit_code,omitempty"`
	// Cell is the cell's number in its kernel, from 1, as tracebacks name it.
	Cell int `json:"cell,omitempty"`
	// Recovery explains a State other than StateKept.
	Recovery *Recovery `json:"recovery,omitempty"`
	// RefusedHosts lists the hosts that the code was not allowed to reach.
	RefusedHosts []string `json:"refused_hosts,omitempty"`
	// Hint tells a model what to do next.
	Hint       string  `json:"hint,omitempty"`
	DurationMS float64 `json:"duration_ms"`
	// CPUMS is the CPU time of the code, with its threads and the processes that it started.
	CPUMS float64 `json:"cpu_ms,omitempty"`
	// PeakMemoryBytes is the most that the largest of those processes held, preloaded modules included.
	// A back end that cannot measure leaves out both.
	PeakMemoryBytes int64 `json:"peak_memory_bytes,omitempty"`
	// ServerFull says that the code was cut short, or lost its variables, because the server
	// had no memory or disk left, and not for a limit of the sandbox's own.
	ServerFull bool `json:"server_full,omitempty"`
}

// Exception is an exception that ended a cell.
type Exception struct {
	Name      string `json:"name"`
	Message   string `json:"message"`
	Traceback string `json:"traceback"`
}

// Recovery describes what happened after a kernel died.
type Recovery struct {
	// AfterCell is the cell whose variables came back. It is 0 when none did.
	AfterCell int `json:"after_cell,omitempty"`
	// Missing names what a restore could not bring back, such as a socket or a thread.
	Missing []string `json:"missing,omitempty"`
	// Reason says why nothing could be restored.
	Reason string `json:"reason,omitempty"`
	// BeforeCell is set when the kernel died between cells, so that this cell
	// ran on what was left.
	BeforeCell bool `json:"before_cell,omitempty"`
}

// Display is a Jupyter MIME bundle: one value in several forms, by MIME type.
// Text forms are strings, binary forms are base64 strings, and JSON forms are
// JSON values.
type Display map[string]any

// Text returns the form with the given MIME type, or "" if it is absent or not a string.
func (d Display) Text(mimeType string) string {
	text, _ := d[mimeType].(string)
	return text
}

// Bytes decodes a binary form such as "image/png". It returns nil if the form
// is absent or not base64.
func (d Display) Bytes(mimeType string) []byte {
	data, err := base64.StdEncoding.DecodeString(d.Text(mimeType))
	if err != nil || len(data) == 0 {
		return nil
	}
	return data
}

// File is a file that goes into or comes out of a workspace.
type File struct {
	// Path is relative to the workspace, with forward slashes.
	Path     string `json:"path"`
	Size     int64  `json:"size"`
	MIMEType string `json:"mime_type,omitempty"`
	// Content is nil unless it was asked for and fits Limits.FileContents.
	Content []byte `json:"content,omitzero"`
}

// FileType tells files from folders and links.
type FileType string

// The types of entry in a sandbox's folders.
const (
	TypeFile      FileType = "file"
	TypeDirectory FileType = "directory"
	TypeSymlink   FileType = "symlink"
	TypeOther     FileType = "other"
)

// FileInfo describes an entry in one of a sandbox's folders.
type FileInfo struct {
	// Path is relative to the workspace, or absolute outside it.
	Path string   `json:"path"`
	Type FileType `json:"type"`
	Size int64    `json:"size"`
	// Mode holds the Unix permission bits.
	Mode     uint32    `json:"mode"`
	Modified time.Time `json:"modified"`
	// Target is what a link holds, which may be any path.
	Target string `json:"target,omitempty"`
}

// OutputKind tells the kinds of live output apart.
type OutputKind string

// The kinds of live output.
const (
	OutputStdout  OutputKind = "stdout"
	OutputStderr  OutputKind = "stderr"
	OutputDisplay OutputKind = "display"
	OutputValue   OutputKind = "value" // the display of the cell's last expression
	OutputClear   OutputKind = "clear" // the cell took back its output so far, with clear_output
)

// Output is a piece of a running cell's or command's output.
type Output struct {
	Kind OutputKind `json:"kind"`
	// Text is set for stdout and stderr. Callers always get valid UTF-8.
	Text    string  `json:"text,omitempty"`
	Display Display `json:"display,omitempty"`
	// DisplayID is set for a display that the code may update.
	DisplayID string `json:"display_id,omitempty"`
	// Update says that Display replaces the earlier ones with its DisplayID, which may be from another cell.
	Update bool `json:"update,omitempty"`
}
