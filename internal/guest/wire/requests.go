package wire

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/cellar/cellar"
	"github.com/cellar/cellar/internal/python/pysig"
)

// Message is a request to a supervisor. cellar_guest/supervisor/main.py serves each by its op.
type Message interface{ op() string }

// Ask returns the frame that begins a request. Its call id is the sender's to set.
func Ask(message Message, body string) Frame {
	fields, _ := json.Marshal(message) // every message is made of text and finite numbers
	if fields[0] = ','; len(fields) == len("{}") {
		fields = fields[1:]
	}
	return Frame{Kind: Request, Payload: fmt.Appendf(nil, "{\"op\":%q%s\n%s", message.op(), fields, body)}
}

// Configure gives a sandbox its settings.
type Configure struct {
	Settings Settings `json:"settings"`
	// Kept names the variables that stay as they were last configured, though Settings lacks them.
	Kept []string `json:"kept,omitempty"`
	// Unconfirmed says that a cell may be close behind, so the guest must end if it cannot apply them.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
}

// Settings is the part of a spec that the guest acts on.
type Settings struct {
	Env      map[string]string `json:"env,omitempty"`
	Output   int               `json:"output"`
	Displays int               `json:"displays"`
	// Memory, if set, is enforced by the supervisor.
	Memory       int64      `json:"memory,omitempty"`
	StrictMemory bool       `json:"strict_memory,omitempty"`
	Recovery     bool       `json:"recovery,omitempty"`
	Fresh        bool       `json:"fresh,omitempty"`
	ProxyPort    int        `json:"proxy_port,omitempty"`
	Functions    []Function `json:"functions,omitempty"`
	// Trust is as [Trust.Authority].
	Trust string `json:"trust,omitempty"`
}

// Trust adds to the authorities that the sandbox's clients trust.
type Trust struct {
	Authority string `json:"authority"` // as PEM
}

// Function declares a host function.
type Function struct {
	Name        string            `json:"name"`
	Description string            `json:"description"`
	Parameters  []pysig.Parameter `json:"parameters"`
}

// Trial runs its body as a test case. See [cellar.Trial].
type Trial struct {
	Env    map[string]string `json:"env,omitempty"`
	Stdin  bool              `json:"stdin,omitempty"`
	Python bool              `json:"python,omitempty"`
	CPU    float64           `json:"cpu"` // in seconds
	Wall   float64           `json:"wall"`
	Memory int64             `json:"memory"`
	Last   bool              `json:"last,omitempty"`
}

// Rehearse runs its body as a cell that leaves no trace.
type Rehearse struct{}

// WriteImage saves the default kernel into the file that came with the supervisor's plan.
type WriteImage struct{}

// LoadImage starts the default kernel from that file.
type LoadImage struct{}

func (WriteImage) op() string { return "write_image" }
func (LoadImage) op() string  { return "load_image" }

// Renew has the supervisor end the sandbox once it has been idle for TTL seconds.
type Renew struct {
	TTL float64 `json:"ttl"`
}

// Inspect asks for some of "packages", "memory", "cpu_seconds" and "disk".
type Inspect struct {
	Wanted []string `json:"wanted"`
}

// Control acts on a kernel.
type Control struct {
	Action cellar.KernelAction `json:"-"`
	Kernel string              `json:"kernel"`
}

// Shell runs its body as a command. One in the background first sends its pid as [Data].
type Shell struct {
	Env        map[string]string `json:"env,omitempty"`
	Dir        string            `json:"dir,omitempty"`
	Stdin      bool              `json:"stdin,omitempty"`
	Background bool              `json:"background,omitempty"`
	// These came with protocol 2.
	Terminal *cellar.TerminalSize `json:"terminal,omitempty"`
	Session  string               `json:"session,omitempty"`
}

// Resize changes the size of a background command's terminal.
type Resize struct {
	PID int `json:"pid"`
	cellar.TerminalSize
}

// Dial makes the call a tunnel to a port. An empty [Data] says that it is connected. It came with protocol 2.
type Dial struct {
	Port int `json:"port"`
	// HandOver lets the guest answer with an Open frame that carries the connected socket, in place of relaying it.
	HandOver bool `json:"hand_over,omitempty"`
}

// Signal signals a background command and its process group. It came with protocol 2.
type Signal struct {
	PID int `json:"pid"`
	// Name is like "SIGTERM", since the numbers differ between systems.
	Name string `json:"signal"`
}

// File acts on a path.
type File struct {
	Action FileAction `json:"-"`
	Path   string     `json:"path"`
	To     string     `json:"to,omitempty"` // for MoveFile
	Depth  int        `json:"depth"`        // for ListFiles
	// Peek says that the call is not use, and so does not restart the TTL.
	Peek bool `json:"peek,omitempty"`
}

// FileAction is what a [File] request does.
type FileAction string

// ReadFile and WriteFile carry the content as [Data].
const (
	ReadFile   FileAction = "read"
	WriteFile  FileAction = "write"
	ListFiles  FileAction = "list"
	StatFile   FileAction = "stat"
	MakeDir    FileAction = "mkdir"
	MoveFile   FileAction = "move"
	RemoveFile FileAction = "remove"
)

func (Configure) op() string { return "configure" }
func (Trial) op() string     { return "trial" }
func (Trust) op() string     { return "trust" }
func (Rehearse) op() string  { return "rehearse" }
func (Renew) op() string     { return "renew" }
func (Inspect) op() string   { return "inspect" }
func (c Control) op() string { return string(c.Action) }
func (Shell) op() string     { return "shell" }
func (Signal) op() string    { return "signal" }
func (Resize) op() string    { return "resize" }
func (Dial) op() string      { return "dial" }
func (f File) op() string    { return string(f.Action) }

// cellOptions is the second line of a [Cell], which is empty if there are none.
type cellOptions struct {
	Env       map[string]string `json:"env"` // never null, which tells these from protocol 1's
	Dir       string            `json:"dir,omitempty"`
	JSONForms bool              `json:"json_forms,omitempty"`
}

// Execute returns the frame that begins a cell or a command in a guest of the given protocol.
func Execute(protocol int, e cellar.Execution) Frame {
	if t := e.Trial; t != nil {
		return Ask(Trial{e.Env, e.Stdin != nil, t.Python, t.CPUTime.Seconds(), t.WallTime.Seconds(), t.Memory, t.Last}, e.Code)
	} else if e.Shell {
		return Ask(Shell{Env: e.Env, Dir: e.Dir, Stdin: e.Stdin != nil, Background: e.Background(), Terminal: e.Terminal, Session: e.Session}, e.Code)
	}
	// A cell is the hot path, so the supervisor passes it on without parsing JSON.
	var options []byte
	if len(e.Env) > 0 || e.KernelDir != "" || e.JSONForms {
		env := map[string]string{}
		maps.Copy(env, e.Env)
		options = cellOptions{env, e.KernelDir, e.JSONForms}.encode(protocol)
	}
	payload := make([]byte, 0, len(e.Kernel)+len(options)+len(e.Code)+2)
	payload = append(append(payload, e.Kernel...), '\n')
	return Frame{Kind: Cell, Payload: append(append(append(payload, options...), '\n'), e.Code...)}
}

func (o cellOptions) encode(protocol int) (line []byte) {
	if protocol > 1 {
		line, _ = json.Marshal(o) // strings always encode
		return line
	}
	// Protocol 1 has only variables, one of which stands for both other options.
	if o.Dir != "" || o.JSONForms {
		o.Env["CELLAR_E2B_FOLDER"] = cmp.Or(o.Dir, ".")
	}
	line, _ = json.Marshal(o.Env)
	return line
}

// Plan is what a supervisor must know before its first host, and gets from whatever starts it.
type Plan struct {
	// Layer is the folder of the package layer.
	Layer string `json:"layer"`
	// Roots says where ".", "/tmp" and "/home/user" really are.
	Roots map[string]string `json:"roots"`
	// SharedMemory says that /dev/shm is the sandbox's own.
	SharedMemory bool     `json:"shared_memory,omitempty"`
	Mounts       []string `json:"mounts,omitempty"`
	StartKernel  bool     `json:"start_kernel,omitempty"`
	// LastingWorkspace says that a mount at the workspace is the sandbox's own, to save and to restore.
	LastingWorkspace bool `json:"lasting_workspace,omitempty"`
	// Listen is a socket for further hosts. With one, the guest lasts until TTL seconds pass without use.
	Listen string  `json:"listen,omitempty"`
	TTL    float64 `json:"ttl,omitempty"`
	// Remove is a folder that the supervisor removes when it ends.
	Remove string `json:"remove,omitempty"`
}

// MountPoints returns what [Plan.Mounts] holds for a spec's mounts.
func MountPoints(mounts []cellar.Mount) (points []string) {
	for _, mount := range mounts {
		points = append(points, mount.Guest)
	}
	return points
}
