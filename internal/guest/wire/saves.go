package wire

// These requests came with protocol 2. Parts travel as the [Data] of their call.

// Save captures the sandbox. The guest sends lines:
//
//	add SIZE        and that many bytes, which the host answers with the part's name and a newline
//	keep NAME       for a part of the latest save or restore
//	share NAME      for a part of its template's memory, answered with the name or, if it must be added, 64 spaces
//	manifest SIZE   last, and like add, but the answer is 64 spaces
type Save struct{}

// Restore makes the sandbox what was saved. The host first sends Size bytes of manifest. The guest then
// sends lines of "open NAME", each answered with the part's size in 8 big-endian bytes, and then its content.
type Restore struct {
	Size          int  `json:"size"`
	KeepWorkspace bool `json:"keep_workspace,omitempty"`
	// Thaw leaves the files as they are, and continues what [Freeze] stopped.
	Thaw bool `json:"thaw,omitempty"`
	// Mapped says that a part's size comes with a descriptor in place of its content.
	Mapped bool `json:"mapped,omitempty"`
}

// Freeze ends the kernels and stops every other process.
type Freeze struct{}

// Losses answers a [Save] or a [Restore].
type Losses struct {
	Missing   []string `json:"missing"`
	Commands  []string `json:"commands"`
	Busy      bool     `json:"busy"`
	FileBytes int64    `json:"file_bytes"`
}

func (Save) op() string    { return "save" }
func (Restore) op() string { return "restore" }
func (Freeze) op() string  { return "freeze" }
